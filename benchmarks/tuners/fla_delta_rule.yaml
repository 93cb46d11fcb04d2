version: 1
summary: fla's chunked gated delta rule, forward. One call launches several tuners.
oracle: delta_rule.py:reference
implementations:
  triton:
    call: fla_calls.py:delta_rule
    requires: [fla]
    precision: {operands: dtype, steps: dtype}
params: {heads: 2, dtype: bfloat16}
grids:
  shapes:
    axes:
      tokens: [1, 7, 16, 33, 63, 64, 65, 100, 128, 130]
      size: [64, 128]
inputs:
  q: {from: delta_rule.py:unit_rows}
  k: {from: delta_rule.py:unit_rows}
  v: {shape: [1, tokens, heads, size], dtype: dtype}
  g: {shape: [1, tokens, heads], dtype: float32, fill: {uniform: [-0.1, 0]}}
  beta: {shape: [1, tokens, heads], dtype: dtype, fill: uniform}
outputs:
  o: {shape: [1, tokens, heads, size], dtype: dtype}
