version: 1
summary: Each column times its weight, with gradients. The corpus plants faults in its tuners' configs.
oracle: ../oracles/scale.py:reference

implementations:
  triton: {call: ../kernels/scale.py:scale, requires: [triton], emulate: true}

domain:
  axes: {rows: {range: [1, 256]}, n: {range: [1, 512]}}

grids:
  shapes:
    axes:
      rows, n: [[19, 150], [80, 32], [3, 256]]

inputs:
  x: {shape: [rows, n], dtype: float32, grad: true}
  weight: {shape: [n], dtype: float32, grad: true}

outputs:
  y: {shape: [rows, n], dtype: float32}
