# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Each token's k likeliest experts by softmax, in any order, with weights that may be renormalised.
oracle: ../oracles/routing.py:route

params: {renormalize: false, index_dtype: int32}
features: {renormalize: renormalize}

domain:
  axes:
    rows: {range: [0, 65537]}
    experts: {range: [1, 512]}
    k: {range: [1, 8]}
    renormalize: [false, true]
    dtype: [float32, bfloat16, float16]
  where: k <= experts and rows * experts < 2**22
  may_reject: {match: ".", when: dtype != float32 or experts & (experts - 1) != 0}

grids:
  sweep: {generate: auto}
  ties:  # in the last two kinds of data, values are close but seldom equal
    axes:
      rows, experts, k: [[133, 64, 6], [70, 60, 4]]
      logits.values: [tied, zero_rows, clustered, tiny]
      dtype, renormalize: [[float32, false], [float32, true], [bfloat16, true]]
  masks:  # banned experts, and logits below any finite number that may stand for -inf
    axes:
      rows, experts, k, dtype: [[133, 64, 6, float32], [70, 60, 4, bfloat16]]
      logits.values: [partly_masked, low]
  long:
    axes: {"rows, experts, k, dtype": [[65537, 8, 2, float32]]}
  counts:  # of experts in well-known models
    axes:
      experts: [16, 32, 40, 60, 64, 72, 96, 128, 160, 192, 256, 288, 384, 512]
      rows, k, renormalize, dtype: [[67, 8, true, float32], [67, 6, true, bfloat16], [67, 2, false, float32]]
  models:  # Mixtral, Qwen3-235B and DeepSeek-V2, and one expert alone
    axes:
      experts, k, renormalize: [[8, 2, true], [128, 8, true], [160, 6, false], [16, 1, true]]
      rows, dtype: [[1, float32], [512, bfloat16]]

inputs:
  logits: {shape: [rows, experts], dtype: dtype}

outputs:
  weights: {shape: [rows, k], dtype: float32, tolerance: none}
  indices: {shape: [rows, k], dtype: index_dtype, tolerance: none}
  are_distinct: {from: ../oracles/routing.py:are_distinct, tolerance: exact}
  chosen: {from: ../oracles/routing.py:chosen, tolerance: auto}
  weights_by_rank: {from: ../oracles/routing.py:weights_by_rank, tolerance: auto}
