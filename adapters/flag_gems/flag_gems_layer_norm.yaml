version: 1
extends: layer_norm
implementations:
  triton: {call: calls.py:layer_norm, requires: [flag_gems], where: not has_residual and dtype == bfloat16}  # it has 39 configs
