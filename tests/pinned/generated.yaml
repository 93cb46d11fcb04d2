# Never edit this spec or generated.py. generated.txt holds what they give.
version: 1
oracle: generated.py:oracle
implementations:
  copy: {call: generated.py:kernel, device: cpu}
domain:
  axes:
    rows: {range: [0, 65537]}
    heads: {range: [1, 9]}
    n: {range: [8, 4096], step: 8}
    dtype: [bfloat16, float16, float32]
  where: rows * heads * n < 2**15
grids:
  sweep: {generate: 100}
inputs:
  x: {shape: [rows, heads, n], dtype: dtype}
  w: {shape: [n], dtype: dtype}
outputs:
  y: {shape: [rows, heads, n], dtype: dtype, tolerance: exact}
  z: {shape: [n], dtype: dtype, tolerance: exact}
