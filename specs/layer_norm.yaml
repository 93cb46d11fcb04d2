# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: LayerNorm of each row, which may first add a residual and then also gives that sum.
oracle: ../oracles/norms.py:layer_norm

params: {eps: 1e-5, has_residual: false}
features: {residual: has_residual, eps: eps != 1e-5}

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [2, 65537]}
    dtype: [bfloat16, float16, float32]
    has_residual, eps: [[false, 1e-5], [false, 1e-12], [true, 1e-5]]
  where: rows * n < 2**24
  may_reject: {match: ".", when: n > 16384 or dtype == float32}

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:  # eps decides the first, and a variance from E[x²] - E[x]² cancels in the last two
    axes:
      rows, n: [[33, 1000]]
      x.values: [tiny, large, zero_rows, shifted, clustered]
      dtype: [bfloat16, float16, float32]
  widths:  # of well-known models, for which kernels have paths of their own
    axes:
      n: [768, 896, 1536, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288]
      rows, dtype: [[3, bfloat16], [1, float16]]
  models:  # BERT, ViT-L and GPT-2 XL
    axes:
      rows, n, eps: [[128, 768, 1e-12], [197, 1024, 1e-5], [1, 1600, 1e-5]]
      has_residual: [false, true]
      dtype: [float16]
  large:
    large: true
    axes: {"rows, n, dtype": [[8192, 12288, bfloat16]]}

inputs:
  x: {shape: [rows, n], dtype: dtype, grad: true}
  weight: {shape: [n], dtype: dtype, grad: true, constant: true}
  bias: {shape: [n], dtype: dtype, grad: true, constant: true}
  residual: {shape: [rows, n], dtype: dtype, grad: true, when: has_residual}

outputs:
  y: {shape: [rows, n], dtype: dtype}
  total: {shape: [rows, n], dtype: dtype, when: has_residual}
