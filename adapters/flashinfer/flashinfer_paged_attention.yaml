version: 1
extends: paged_attention
implementations:
  cuda:
    requires: [flashinfer]
    inputs:
      workspace: {shape: [2**26], dtype: uint8, fill: zeros, scratch: true, persistent: true}
      decoder: {from: attention.py:Decoder, once: true}
    plan: attention.py:plan_decode
    call: attention.py:decode
    where: size == 128 or (size == 64 and dtype == bfloat16)  # it compiles for each pair
