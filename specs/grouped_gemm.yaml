# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Each expert multiplies its own run of rows of a by its own matrix of b.
oracle: ../oracles/gemm.py:grouped_gemm

domain:
  axes:
    rows: {range: [0, 65537]}
    experts: {range: [1, 256]}
    n: {range: [8, 8192], step: 8}
    k: {range: [8, 8192], step: 8}
    split: [even, uneven, some_empty, one]
    dtype: [bfloat16, float16]
  where: rows * (n + k) + experts * n * k < 2**24
  may_reject: {match: ".", when: dtype == float16}

grids:
  sweep: {generate: auto}
  splits:
    axes:
      rows, experts, n, k: [[301, 7, 72, 136], [5, 16, 64, 64]]
      split: [even, uneven, some_empty, one]
      dtype: [bfloat16]
  long:
    axes: {"rows, experts, n, k, split, dtype": [[65537, 3, 8, 8, uneven, bfloat16]]}
  counts:  # of experts in well-known models
    axes: {experts: [60, 64, 128, 160, 256], "rows, n, k, split, dtype": [[700, 16, 24, uneven, bfloat16]]}
  models:  # Qwen3-30B-A3B's down projection, on one of 32 devices
    axes: {"rows, experts, n, k, split, dtype": [[64, 4, 2048, 768, uneven, bfloat16]]}
  wide:  # many experts with wide rows, and idle ones with large matrices
    axes: {"rows, experts, n, k, split, dtype": [[90, 40, 2048, 16, uneven, bfloat16], [40, 6, 512, 512, some_empty, bfloat16]]}
  large:  # the same on one device, and Mixtral 8x7B's on one of four
    large: true
    axes:
      rows, experts, n, k: [[4096, 128, 2048, 768], [1024, 2, 4096, 14336]]
      split, dtype: [[uneven, bfloat16]]

inputs:
  a: {shape: [rows, k], dtype: dtype, grad: true}
  b: {shape: [experts, k, n], dtype: dtype, grad: true, constant: true}
  _shares: {shape: [experts], dtype: float32, fill: uniform, align: 16}
  counts: {from: ../oracles/gemm.py:counts, shape: [experts], dtype: int32}  # each expert's rows
  offsets: {from: ../oracles/gemm.py:offsets, shape: [experts], dtype: int32}  # where they end

outputs:
  y: {shape: [rows, n], dtype: dtype}
