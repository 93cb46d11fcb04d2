version: 1
summary: RMSNorm of a sum, with its gradients. The corpus plants backward and operator faults in it.
oracle: ../oracles/add_norm.py:reference

implementations:
  cuda: {call: ../kernels/add_norm.py:add_norm, emulate: true, compile: true}

params:
  eps: 1e-6

domain:
  axes: {rows: {range: [0, 4096]}, n: {range: [1, 1024]}}

grids:
  shapes:
    axes:
      rows, n: [[7, 37], [600, 16], [1, 256], [0, 8]]

inputs:
  x: {shape: [rows, n], dtype: bfloat16, grad: true}
  residual: {shape: [rows, n], dtype: bfloat16, grad: true}
  weight: {shape: [n], dtype: bfloat16, grad: true}

outputs:
  y: {shape: [rows, n], dtype: bfloat16}
  total: {shape: [rows, n], dtype: bfloat16}
