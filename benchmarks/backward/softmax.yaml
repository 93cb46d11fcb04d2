version: 1
extends: rms_norm.yaml
oracle: formulas.py:softmax
implementations:
  torch: {call: in_torch.py:softmax}
  liger:
    call: in_liger.py:softmax
    requires: [liger_kernel]
    inputs:
      x: {grad: {tolerance: {auto: {steps: dtype}}}}  # its backward pass works in the input's dtype
inputs:
  weight: null
