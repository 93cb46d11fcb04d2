# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: The softmax of each row.
oracle: ../oracles/activations.py:softmax

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [1, 262147]}
    dtype: [bfloat16, float16, float32]
  where: rows * n < 2**24
  may_reject: {match: ".", when: n > 32768}

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:
    axes:
      rows, n: [[17, 1000], [5, 20011]]
      x.values: [masked, large, shifted, clustered, partly_masked, low]
      dtype: [bfloat16, float32]
  long_rows:
    axes: {"rows, n, x.values": [[1, 151936, shifted]], dtype: [bfloat16, float16, float32]}
  vocabularies:  # of well-known models
    axes:
      n: [30522, 32000, 32064, 50257, 50304, 100352, 128256, 129280, 151936, 152064, 201088, 256000]
      rows, dtype: [[1, float32]]
  models:  # DeepSeek-V3's router, Llama 3's vocabulary, and rows of attention scores
    axes:
      rows, n, dtype: [[512, 256, float32], [32, 8192, bfloat16], [2, 128256, float32], [8, 3072, float32]]
  large:
    large: true
    axes: {"rows, n, dtype": [[1024, 128256, bfloat16]]}

inputs:
  x: {shape: [rows, n], dtype: dtype, grad: true}

outputs:
  y: {shape: [rows, n], dtype: dtype}
