version: 1
oracle: formulas.py:rms_norm
implementations:
  torch: {call: in_torch.py:rms_norm}
  liger: {call: in_liger.py:rms_norm, requires: [liger_kernel], params: {in_place: false}}
  liger_in_place: {call: in_liger.py:rms_norm, requires: [liger_kernel], params: {in_place: true}, where: rows == 70}
params:
  eps: 1e-6
domain:
  axes: {rows: {range: [1, 600]}, n: [7, 96, 1000, 4096], dtype: [bfloat16, float16, float32]}
  where: rows * n < 2**19
grids:
  sweep: {generate: 60}
  typical:
    axes: {rows: [70], n: [1000], dtype: [bfloat16]}
inputs:
  x: {shape: [rows, n], dtype: dtype, grad: true}
  weight: {shape: [n], dtype: dtype, grad: true}
outputs:
  y: {shape: [rows, n], dtype: dtype}
