version: 1
extends: adamw
implementations:
  fused: {call: optimizers.py:adamw, params: {fused: true}, where: dtype == state_dtype}
  foreach: {call: optimizers.py:adamw, params: {fused: false}, where: dtype == state_dtype, precision: {steps: dtype}}
  cpu: {call: optimizers.py:adamw, params: {fused: true}, device: cpu, where: dtype == state_dtype and tensors * n < 2**15}
