version: 1
oracle: ops.py:oracle
implementations:
  mine: {call: ops.py:kernel, device: cpu}
params:
  used: n - 1
grids:
  main:
    axes:
      n, dtype: [[3, float16], [4, bfloat16]]
inputs:
  x: {shape: [2, n], dtype: dtype, fill: {uniform: [-1, 1]}, offset: 1, ignore: "[..., used:]"}
outputs:
  y: {shape: [2, used], dtype: dtype, tolerance: {ulp: 1, cosine: 0.99}}
