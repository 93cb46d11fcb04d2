version: 1
oracle: ops.py:oracle
implementations:
  mine: {call: ops.py:kernel, device: cpu}
features: {shift: shift != 0}
params: {shift: 0}
domain:
  axes:
    rows: {range: [0, 40]}
    n: {range: [1, 300]}
    dtype: [bfloat16, float32]
  may_reject: {match: ".", when: n > 256}
grids:
  sweep: {generate: 12}
  listed:
    axes: {"rows, n, shift": [[2, 4, 0], [2, 5, 1]], dtype: [float16]}
inputs:
  x: {shape: [rows, n], dtype: dtype, grad: true}
  gate: {shape: [rows, n], dtype: dtype, grad: true}
outputs:
  y: {shape: [rows, n], dtype: dtype, tolerance: auto}
