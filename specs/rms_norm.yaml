# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: RMSNorm of each row, which may first add a residual and then also gives that sum.
oracle: ../oracles/norms.py:rms_norm

params: {eps: 1e-6, has_residual: false}
features: {residual: has_residual, eps: eps != 1e-6}

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [1, 65537]}
    dtype: [bfloat16, float16, float32]
    has_residual, eps: [[false, 1e-6], [false, 1e-5], [true, 1e-6]]
  where: rows * n < 2**24
  may_reject: {match: ".", when: n > 16384 or dtype == float32}

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:  # eps decides the first, and squares overflow float16 in the second
    axes:
      rows, n: [[33, 1000]]
      x.values: [tiny, large, zero_rows, shifted]
      dtype, eps: [[bfloat16, 1e-6], [float16, 1e-6], [float32, 1e-5]]
  widths:  # of well-known models, for which kernels have paths of their own
    axes:
      n: [768, 896, 1536, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288]
      rows, dtype: [[3, bfloat16], [1, float16]]
  models:  # Llama 3 8B and DeepSeek-V3, and the norm of each head in Qwen3
    axes:
      rows, n, eps: [[1, 4096, 1e-5], [64, 7168, 1e-6], [2048, 128, 1e-6]]
      has_residual: [false, true]
      dtype: [bfloat16]
  large:
    large: true
    axes: {"rows, n, dtype": [[16384, 8192, bfloat16]]}

inputs:
  x: {shape: [rows, n], dtype: dtype, grad: true}
  weight: {shape: [n], dtype: dtype, grad: true, constant: true}
  residual: {shape: [rows, n], dtype: dtype, grad: true, when: has_residual}

outputs:
  y: {shape: [rows, n], dtype: dtype}
  total: {shape: [rows, n], dtype: dtype, when: has_residual}
