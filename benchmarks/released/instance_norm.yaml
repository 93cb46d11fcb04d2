version: 1
oracle: calls.py:norm_by_formula
implementations:
  cpu: {call: calls.py:norm, device: cpu}
grids:
  small: {axes: {rows: [2], n: [128]}}
inputs:
  x: {shape: [rows, n], dtype: float32, grad: true}
outputs:
  y: {shape: [rows, n], dtype: float32}
