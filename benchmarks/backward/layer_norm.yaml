version: 1
extends: rms_norm.yaml
oracle: formulas.py:layer_norm
implementations:
  torch: {call: in_torch.py:layer_norm}
  liger: {call: in_liger.py:layer_norm, requires: [liger_kernel]}
inputs:
  bias: {shape: [n], dtype: dtype, grad: true}
