version: 1
extends: mla_decode
implementations:
  fa2: &wrapper
    requires: [flashinfer]
    params: {backend: "'fa2'"}
    inputs:
      workspace: {shape: [2**25], dtype: uint8, fill: zeros, scratch: true, persistent: true}
      wrapper: {from: attention.py:mla_wrapper, once: true}
    plan: attention.py:plan_mla
    call: attention.py:mla
    where: kv_lora_rank == 512  # it compiles for each size
  fa3:
    <<: *wrapper
    params: {backend: "'fa3'"}
    min_capability: 9.0
    max_capability: 9.0
