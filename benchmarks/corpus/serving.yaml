suite: standard
implementation: plain

faults:
  the causal mask ignores the cached prefix:
    spec: plain_paged_prefill
    kind: mask alignment
    edits: {serving.py: {"(behind < 0,": "(behind < prefix,"}}
  the scores capped after they are masked:
    spec: plain_paged_prefill
    kind: masked keys leak
    edits: {serving.py: {"(behind < 0, -math.inf)": "(behind < 0, -(softcap or math.inf))"}}
  the cap lost beside a window:
    spec: plain_paged_prefill
    kind: options that meet
    edits: {serving.py: {"if softcap is not None:": "if softcap is not None and window is None:"}}
  the sink counted in every split:
    spec: plain_paged_prefill
    kind: split merged wrongly
    edits: {serving.py: {".expand_as(lses[0]))": ".expand_as(lses[0]) + math.log(len(lses)))"}}

  the scale taken from the size of the key:
    spec: plain_mla_decode
    kind: wrong scale
    edits: {serving.py: {"logits * scale": "logits * q.shape[2] ** -0.5"}}
  a draft's tokens see each other:
    spec: plain_mla_decode
    kind: mask alignment
    edits: {serving.py: {"> last, -math.inf)": "> last[-1], -math.inf)"}}
  the rotary part of an FP8 cache not scaled:
    spec: plain_mla_decode
    kind: wrong scale
    edits: {serving.py: {"cached[:, kv_lora_rank:] * (kv_scale or 1)": "cached[:, kv_lora_rank:]"}}

right:
  splits stored in 16 bits:
    spec: plain_paged_prefill
    edits: {serving.py: {"parts.append(weights.to(dtype).float() @ values / total.clamp(min=1))":
                         "parts.append((weights.to(dtype).float() @ values / total.clamp(min=1)).to(dtype).float())"}}
