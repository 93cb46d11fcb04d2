version: 1
extends: gemm
implementations:
  triton: &gems  # on Hopper a product with no bias has up to 216 configs, and other code for aligned sizes and for n = 1
    call: calls.py:gemm
    requires: [flag_gems]
    forward_only: true
    where: len(batch) == 0 and dtype == bfloat16 and (has_bias or n == 1)
  without_bias: {<<: *gems, where: "len(batch) == 0 and dtype == bfloat16 and not has_bias and [m, n, k] in [[72, 136, 200], [257, 385, 129]]"}
