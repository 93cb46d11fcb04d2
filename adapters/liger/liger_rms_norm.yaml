version: 1
extends: rms_norm
implementations:
  triton: &liger {call: calls.py:rms_norm, requires: [liger_kernel], params: {in_place: false}}
  in_place: {<<: *liger, params: {in_place: true}, where: rows == 64 and not has_residual}  # its default
