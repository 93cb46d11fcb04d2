# A training kernel. The spec says nothing of the backward pass but `grad`.
version: 1
oracle: swiglu.py:oracle
implementations:
  mine: {call: swiglu.py:kernel, device: cpu, compile: true}
grids:
  shapes:
    axes:
      rows, n: [[1, 64], [33, 100]]
      dtype: [bfloat16]
inputs:
  a: {shape: [rows, n], dtype: dtype, grad: true}
  b: {shape: [rows, n], dtype: dtype, grad: true}
outputs:
  y: {shape: [rows, n], dtype: dtype}
