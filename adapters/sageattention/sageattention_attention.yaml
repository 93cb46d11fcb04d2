version: 1
extends: attention
implementations:
  triton: &sage
    call: calls.py:attention
    requires: [sageattention]
    params: {smooth_k: false}
    forward_only: true
    where: q_len == kv_len or not causal
    # By design it quantizes q and k, and multiplies the weights by v in float16, a tile at a time.
    precision: {inputs.q: int8, inputs.k: int8, inputs.v: float16, steps: float16}
  smoothed:  # its default, which first subtracts the keys' mean
    <<: *sage
    params: {smooth_k: true}
    where: q_len == kv_len and q_len in [130, 512]
