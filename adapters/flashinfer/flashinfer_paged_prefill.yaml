version: 1
extends: paged_prefill
implementations:
  fa2:
    requires: [flashinfer]
    inputs:
      workspace: {shape: [2**26], dtype: uint8, fill: zeros, scratch: true, persistent: true}
      wrapper: {from: attention.py:prefill_wrapper, once: true}
    plan: attention.py:plan_prefill
    call: attention.py:prefill
    where: size == 128 and dtype == bfloat16  # it compiles for each pair, and again for a window, a cap or FP8
