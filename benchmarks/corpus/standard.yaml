suite: standard
implementation: plain

faults:
  the accumulator rounded after each tile:
    spec: plain_gemm
    kind: narrow accumulator
    edits: {products.py: {"    return (total if bias": "        total = total.to(a.dtype).float()\n    return (total if bias"}}
  the last partial tile of k dropped:
    spec: plain_gemm
    kind: tail dropped
    edits: {products.py: {"range(0, a.shape[-1], _TILE)": "range(0, max(a.shape[-1] - _TILE + 1, 1), _TILE)"}}
  the bias added by each part of a split sum:
    spec: plain_gemm
    kind: epilogue repeated
    edits: {products.py: {"total + bias)": "total + bias * (1 + (a.shape[-1] > 1024)))"}}
  a transposed b read as dense:
    spec: plain_gemm
    kind: strides ignored
    edits: {products.py: {"= a.float(), b.float()": "= a.float(), (b.mT.reshape(b.shape) if b.mT.is_contiguous() else b).float()"}}

  a partial block of columns takes its neighbour's scale:
    spec: plain_scaled_gemm
    kind: wrong scale index
    edits: {products.py: {"device=b.device) // _TILE": "device=b.device).clamp(max=max(b.shape[1] // _TILE * _TILE - 1, 0)) // _TILE"}}
  every row takes the first row's scale:
    spec: plain_scaled_gemm
    kind: wrong scale index
    edits: {products.py: {"b.float() * scale_a * scale_b": "b.float() * scale_a[:1] * scale_b"}}
  the product stored in float16 before it is scaled:
    spec: plain_scaled_gemm
    kind: extra rounding
    edits: {products.py: {"(a.float() @ b.float() * scale_a": "((a.float() @ b.float()).half().float() * scale_a"}}

  an expert with no tokens shifts the later ones:
    spec: plain_grouped_gemm
    kind: empty group
    edits: {products.py: {"ends = offsets.tolist()": "ends = offsets.unique_consecutive().tolist()"}}
  an expert's rows capped at twice the mean:
    spec: plain_grouped_gemm
    kind: uneven groups
    edits: {products.py: {"a[start:end].float() @": "(a[start:end] * (torch.arange(end - start, device=a.device) < 2 * len(a) / len(b) + 8)[:, None]).float() @"}}
  an idle expert's gradient left unwritten:
    spec: plain_grouped_gemm
    kind: empty group
    edits:
      products.py:
        "    starts = [0, *ends[:-1]]\n": |2
              starts = [0, *ends[:-1]]
              if (b := b.view_as(b)).requires_grad:
                  is_busy = offsets.diff(prepend=offsets.new_zeros(1))[:, None, None] > 0
                  b.register_hook(lambda gradient: torch.where(is_busy, gradient, torch.empty_like(gradient)))

  the causal mask lined up with the first key:
    spec: plain_attention
    kind: mask alignment
    edits: {attention.py: {" + keys - queries": ""}}
  a window one key too wide:
    spec: plain_attention
    kind: mask alignment
    edits: {attention.py: {"<= last - window": "< last - window"}}
  NaN for a query that sees no key:
    spec: plain_attention
    kind: all-masked row
    edits: {attention.py: {"torch.where(total == 0, 1, total)": "total"}}
  the log-sum-exp in base 2:
    spec: plain_attention
    kind: wrong secondary output
    edits: {attention.py: {".log())[..., 0]": ".log())[..., 0] / math.log(2)"}}
  grouped heads dealt in turn:
    spec: plain_attention
    kind: wrong head index
    edits: {attention.py: {".flatten(-4, -3)": ".transpose(-4, -3).flatten(-4, -3)"}}

  the keys of a sequence with no query go to the next:
    spec: plain_varlen_attention
    kind: empty sequence
    edits:
      attention.py:
        "    parts = []\n": "    parts, first = [], 0\n"
        "        own_q, own_k": "        keys, first = slice(first, keys.stop), keys.stop\n        own_q, own_k"
  the keys cut at the queries' length:
    spec: plain_varlen_attention
    kind: unequal lengths
    edits: {attention.py: {"        own_q, own_k": "        keys = slice(keys.start, keys.start + queries.stop - queries.start)\n        own_q, own_k"}}
  a sequence's last tile of keys runs into the next:
    spec: plain_varlen_attention
    kind: padding leaks
    edits: {attention.py: {"        own_q, own_k": "        keys = keys if causal else slice(keys.start, keys.stop + (keys.start - keys.stop) % 4)\n        own_q, own_k"}}

  values past the end weighted by zero and not masked:
    spec: plain_paged_attention
    kind: padding leaks
    edits: {attention.py: {"    v = v.masked_fill(is_past_the_end[..., None], 0)\n": ""}}
  a full last page taken for an empty one:
    spec: plain_paged_attention
    kind: last page
    edits: {attention.py: {">= seq_lens[:, None])": ">= (seq_lens - page_size * (seq_lens % page_size == 0) * (seq_lens > page_size))[:, None])"}}
  the new token also written to the unused page:
    spec: plain_paged_attention
    kind: stray cache write
    edits: {attention.py: {"        position = seq_lens": "        k_cache[0, 0] = k_new[0]\n        position = seq_lens"}}

  eps added after the root:
    spec: plain_rms_norm
    kind: misplaced epsilon
    edits: {rows.py: {"(wide.square().mean(-1, keepdim=True) + eps).rsqrt()": "1 / (wide.square().mean(-1, keepdim=True).clamp(min=1e-30).sqrt() + eps)"}}
  squares taken in the input's dtype:
    spec: plain_rms_norm
    kind: overflow in 16 bits
    edits: {rows.py: {"wide.square().mean": "wide.square().to(x.dtype).float().mean"}}
  the input returned in place of the sum:
    spec: plain_rms_norm
    kind: wrong secondary output
    edits: {rows.py: {"wide.to(x.dtype, copy=True)": "x.clone()"}}

  a one-pass variance:
    spec: plain_layer_norm
    kind: cancellation
    edits: {rows.py: {"(total - mean).square().mean(-1, keepdim=True)": "(total.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)"}}
  the variance over n - 1:
    spec: plain_layer_norm
    kind: wrong divisor
    edits: {rows.py: {".square().mean(-1, keepdim=True)\n": ".square().sum(-1, keepdim=True) / (x.shape[1] - 1)\n"}}
  a tile's padding counted in the variance:
    spec: plain_layer_norm
    kind: padding leaks
    edits: {rows.py: {"(variance + eps)": "(variance + mean.square() * (-x.shape[1] % 8) / x.shape[1] + eps)"}}

  NaN for a row whose first half is masked:
    spec: plain_softmax
    kind: all-masked part
    edits: {rows.py: {"tops.nan_to_num(neginf=0)": "tops"}}
  no maximum subtracted:
    spec: plain_softmax
    kind: overflow
    edits: {rows.py: {"    floors = ": "    tops = torch.zeros_like(tops)\n    floors = "}}
  the sum stops at 8192 columns in each half:
    spec: plain_softmax
    kind: long row
    edits: {rows.py: {"(half - floors": "(half[:, :8192] - floors"}}

  a sigmoid that overflows:
    spec: plain_swiglu
    kind: overflow
    edits: {rows.py: {"wide_gate.sigmoid()": "(wide_gate.exp() / (1 + wide_gate.exp()))"}}
  the sigmoid's own derivative left out:
    spec: plain_swiglu
    kind: wrong backward formula
    edits: {rows.py: {"wide_gate.sigmoid()": "wide_gate.detach().sigmoid()"}}
  the product passes through float16:
    spec: plain_swiglu
    kind: overflow in 16 bits
    edits: {rows.py: {"* up).to(gate.dtype)": "* up).to(torch.half if gate.itemsize == 2 else gate.dtype).to(gate.dtype)"}}

  the mean taken over ignored rows too:
    spec: plain_cross_entropy
    kind: wrong divisor
    edits: {rows.py: {"is_kept.sum().clamp(min=1)": "max(len(losses), 1)"}}
  NaN gradients when every row is ignored:
    spec: plain_cross_entropy
    kind: all rows ignored
    edits: {rows.py: {"torch.where(is_kept, losses, 0)": "losses * is_kept", "is_kept.sum().clamp(min=1)": "is_kept.sum()"}}
  smoothing spread over the other classes alone:
    spec: plain_cross_entropy
    kind: wrong formula
    edits: {rows.py: {"shifted.mean(1)": "(shifted.sum(1) - picked) / (logits.shape[1] - 1)"}}
  a class index kept in 16 bits:
    spec: plain_cross_entropy
    kind: index overflow
    edits: {rows.py: {"target, 0)[:, None]": "target % 65536, 0)[:, None]"}}

  tied experts struck out together:
    spec: plain_topk_routing
    kind: ties
    edits: {choices.py: {"left.scatter(1, best, -1)": "left.masked_fill(left == left.gather(1, best), -1)"}}
  experts compared in 16 bits:
    spec: plain_topk_routing
    kind: near-ties
    edits: {choices.py: {"left.argmax(": "left.half().argmax("}}
  an expert chosen again once the rest underflow:
    spec: plain_topk_routing
    kind: sentinel in the data
    edits: {choices.py: {"scatter(1, best, -1)": "scatter(1, best, 0)"}}
  weights in another order than their experts:
    spec: plain_topk_routing
    kind: outputs out of step
    edits: {choices.py: {"chances.gather(1, indices)": "chances.gather(1, indices.flip(1))"}}

  tied tokens all become the first:
    spec: plain_sampling
    kind: ties
    edits: {choices.py: {"tokens.gather(1, rank)[:, 0]": "(logits.float() == ordered.gather(1, rank)).int().argmax(1)"}}
  the token that crosses p left out:
    spec: plain_sampling
    kind: off by one
    edits: {choices.py: {"(chances.cumsum(1) - chances < p)": "((chances.cumsum(1) < p) | (ordered == ordered[:, :1]))"}}
  one random number for all rows:
    spec: plain_sampling
    kind: shared noise
    edits: {choices.py: {"torch.rand(len(logits), 1,": "torch.rand(1, 1,"}}
  a temperature of 1.1:
    spec: plain_sampling
    kind: small bias
    edits: {choices.py: {"-math.inf).softmax(1)": "-math.inf).div(1.1 if p == 1 else 1).softmax(1)"}}

  ties rounded away from zero:
    spec: plain_mx_quantize
    kind: ties
    edits: {choices.py: {"size > 2.5": "size >= 2.5"}}
  no saturation:
    spec: plain_mx_quantize
    kind: saturation
    edits: {choices.py: {"scaled.clamp(-largest, largest)": "scaled"}}
  the scale of a tiny block wraps round:
    spec: plain_mx_quantize
    kind: subnormal scale
    edits: {choices.py: {").clamp(min=0)": ") % 256"}}
  nibbles in the other order:
    spec: plain_mx_quantize
    kind: nibble order
    edits: {choices.py: {"codes[:, 0::2] + 16 * codes[:, 1::2]": "16 * codes[:, 0::2] + codes[:, 1::2]"}}

right: {}
