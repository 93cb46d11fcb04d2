version: 1
extends: gemm
implementations:
  with_bias: &gems
    call: calls.py:gemm
    requires: [flag_gems]
    forward_only: true
    where: len(batch) == 0 and dtype == bfloat16 and has_bias
  one_column:
    <<: *gems
    where: len(batch) == 0 and dtype == bfloat16 and not has_bias and n == 1
    precision: {steps: dtype}  # on Hopper it multiplies in 16 bits
  without_bias:  # few shapes, since on Hopper it has up to 216 configs
    <<: *gems
    where: "[batch, dtype, has_bias] == [[], bfloat16, false] and [m, n, k] in [[72, 136, 200], [257, 385, 129]]"
