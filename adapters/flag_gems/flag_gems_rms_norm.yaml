version: 1
extends: rms_norm
implementations:
  triton: {call: calls.py:rms_norm, requires: [flag_gems], where: not has_residual and n <= 16384}
  with_residual: {call: calls.py:add_rms_norm, requires: [flag_gems], forward_only: true, where: has_residual and n <= 16384}
