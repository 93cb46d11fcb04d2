suite: standard
implementation: plain

faults:
  a partial head paired across the whole head:
    spec: plain_rotary
    kind: partial rotary size
    edits: {rotary.py: {"slice(half, 2 * half)": "slice(heads.shape[2] // 2, heads.shape[2] // 2 + half)"}}
  the second half rotated with the new first half:
    spec: plain_rotary
    kind: overwritten input
    edits: {rotary.py: {"x * sin + y * cos": "(x if interleaved else x * cos - y * sin) * sin + y * cos"}}
  keys that are not dense rotated in a copy:
    spec: plain_rotary
    kind: strides ignored
    edits: {rotary.py: {"in (q, k):": "in (q, k.contiguous()):"}}
  positions held in 16 bits:
    spec: plain_rotary
    kind: narrow index
    edits: {rotary.py: {"positions.long()": "positions.short().long()"}}
  the cache rounded to the heads' dtype:
    spec: plain_rotary
    kind: extra rounding
    edits: {rotary.py: {"].float()[:, None]": "].to(q.dtype).float()[:, None]"}}

  the history read from the start of a longer state:
    spec: plain_causal_conv1d
    kind: state longer than the filter
    edits: {convolution.py: {"history[..., 1 - width :]": "history[..., : width - 1]"}}
  padding writes the last slot:
    spec: plain_causal_conv1d
    kind: padding
    edits: {convolution.py: {"= slots >= 0,": "= slots >= -update,"}}
  slot 0 taken for padding:
    spec: plain_causal_conv1d
    kind: padding
    edits: {convolution.py: {"= slots >= 0,": "= slots > 0,"}}
  a short sequence drops the rest of its history:
    spec: plain_causal_conv1d
    kind: sequence shorter than the state
    edits: {convolution.py: {"torch.cat([history, inputs], 2)": "torch.cat([history * (update or not tokens), inputs], 2)"}}
  a stale state multiplied by zero:
    spec: plain_causal_conv1d
    kind: padding leaks
    edits: {convolution.py: {".masked_fill(~has_history[:, None, None], 0)": " * has_history[:, None, None] + 0"}}

  every packed sequence starts from the first one's state:
    spec: plain_gated_delta_rule
    kind: wrong state index
    edits: {recurrences.py: {"else states.split(1)": "else [states[:1]] * len(states)"}}
  a delta rule's decays as a quotient:
    spec: plain_gated_delta_rule
    kind: overflow under strong decay
    edits:
      recurrences.py:
        "(total - total.mT).masked_fill(is_later, -math.inf).exp()": "(total.exp() * (-total.mT).exp()).masked_fill(is_later, 0)"
  a partial chunk does not decay the state:
    spec: plain_gated_delta_rule
    kind: tail dropped
    edits:
      recurrences.py:
        "return o * scale, from_start[:, :, -1:] *": "return o * scale, from_start[:, :, -1:] ** (q.shape[2] % 16 == 0) *"
  no gradient through the state between chunks:
    spec: plain_gated_delta_rule
    kind: gradient dropped
    edits: {recurrences.py: {"= step(state, ": "= step(state if first == start else state.detach(), "}}
  value heads take turns at the key heads:
    spec: plain_gated_delta_rule
    kind: grouped heads
    edits:
      recurrences.py:
        "(3).expand(-1, -1, -1, heads // x.shape[2], -1)": "(2).expand(-1, -1, heads // x.shape[2], -1, -1)"

  a state leaks into the next packed sequence:
    spec: plain_selective_scan
    kind: packed sequences
    edits:
      recurrences.py:
        "        for first in": "        state = state + finals[-1] if finals and start % _CHUNK else state\n        for first in"
  the mask applied after exp:
    spec: plain_selective_scan
    kind: overflow under strong decay
    edits: {recurrences.py: {".masked_fill(is_later, -math.inf).exp()": ".exp().masked_fill(is_later, 0)"}}
  the final state's gradient ignored:
    spec: plain_selective_scan
    kind: gradient dropped
    edits: {recurrences.py: {"(x.dtype), final_states": "(x.dtype), final_states.detach() + 0 * final_states"}}
  softplus with no threshold:
    spec: plain_selective_scan
    kind: overflow
    edits: {recurrences.py: {"torch.nn.functional.softplus(dt + dt_bias)": "(dt + dt_bias).exp().log1p()"}}

right: {}
