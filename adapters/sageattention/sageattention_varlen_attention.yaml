version: 1
extends: varlen_attention
implementations:
  triton:
    call: calls.py:varlen_attention
    requires: [sageattention]
    forward_only: true
    where: cached == 0 or not causal
    precision: {inputs.q: int8, inputs.k: int8, inputs.v: float16, steps: float16}
