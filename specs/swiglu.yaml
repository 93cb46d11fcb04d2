# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: The gated activation silu(gate) * up.
oracle: ../oracles/activations.py:swiglu

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [1, 262147]}
    dtype: [bfloat16, float16, float32]
  where: rows * n < 2**24
  may_reject: {match: ".", when: n > 32768 or dtype == float32}

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:
    axes:
      rows, n: [[17, 1000], [3, 20011]]
      gate.values: [masked, large, shifted, outliers]
      dtype: [bfloat16, float16]
  widths:  # of well-known models, for which kernels have paths of their own
    axes:
      n: [768, 1408, 3072, 4864, 5632, 8960, 11008, 13824, 14336, 18432, 18944, 28672]
      rows, dtype: [[3, bfloat16], [1, float16]]
  models:  # Llama 3 8B, Qwen2.5 72B, and an expert of DeepSeek-V3
    axes:
      rows, n: [[16, 14336], [1, 29568], [128, 2048]]
      dtype: [bfloat16]
  large:
    large: true
    axes: {"rows, n, dtype": [[8192, 14336, bfloat16]]}

inputs:
  gate: {shape: [rows, n], dtype: dtype, grad: true}
  up: {shape: [rows, n], dtype: dtype, grad: true}

outputs:
  y: {shape: [rows, n], dtype: dtype}
