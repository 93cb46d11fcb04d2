version: 1
oracle: released.py:matmul
implementations:
  cublas: {call: released.py:cublas}
domain:
  axes:
    m: {range: [0, 8192]}
    n: {range: [1, 8192]}
    k: {range: [1, 8192]}
    dtype: [bfloat16]
grids:
  typical:
    axes: {m: [1, 128, 1024], n: [128, 4096], k: [512, 4096], dtype: [bfloat16]}
inputs:
  a: {shape: [m, k], dtype: dtype}
  b: {shape: [k, n], dtype: dtype}
outputs:
  y: {shape: [m, n], dtype: dtype, tolerance: auto}
