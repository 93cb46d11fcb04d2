version: 1
extends: rms_norm.yaml
oracle: formulas.py:cross_entropy
implementations:
  torch: {call: in_torch.py:cross_entropy}
  liger: &liger
    call: in_liger.py:cross_entropy
    requires: [liger_kernel]
    params: {in_place: false}
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
    inputs:
      logits: {grad: {tolerance: {auto: {steps: dtype}}}}  # it stores the gradient, and later scales it
  liger_in_place: {<<: *liger, params: {in_place: true}, where: rows == 70}
inputs:
  x: null
  weight: null
  logits: {shape: [rows, n], dtype: dtype, grad: true}
  target: {shape: [rows], dtype: int64, fill: {uniform: [0, n]}}
outputs:
  y: {shape: [rows]}
