# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Each token's k likeliest experts by softmax or sigmoid, perhaps of its best groups, in any order, with weights that may be renormalised.
oracle: ../oracles/routing.py:route

params: {renormalize: false, index_dtype: int32,
  scoring_func: "'softmax'", has_bias: false, _mean_bias: 0, num_expert_group: 1, topk_group: 1, routed_scaling_factor: 1.0}
features: {renormalize: renormalize}
options:
  scoring_func: scoring_func != 'softmax'
  e_score_correction_bias: has_bias
  num_expert_group: num_expert_group > 1 or topk_group > 1
  routed_scaling_factor: routed_scaling_factor != 1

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
  scores:
    axes:
      rows, experts, k: [[1, 8, 2], [67, 60, 4], [133, 128, 8], [70, 384, 8], [4099, 16, 1]]
      scoring_func, has_bias, routed_scaling_factor: [[sigmoid, false, 1.0], [sigmoid, true, 1.0], [sigmoid, true, 2.5], [softmax, true, 1.0], [softmax, false, 2.5]]
      renormalize, dtype, logits.values: [[true, float32, normal], [false, float32, tied], [false, float32, shifted], [true, bfloat16, clustered]]
  groups:  # DeepSeek-V3's and V2's; few that are large; and a count that is no power of two
    axes:
      experts, num_expert_group, topk_group, k: [[256, 8, 4, 8], [160, 8, 3, 6], [128, 2, 1, 8], [36, 6, 2, 5]]
      scoring_func, has_bias, _mean_bias, renormalize, routed_scaling_factor: [[softmax, false, 0, false, 1.0], [sigmoid, false, 0, true, 1.0],
        [sigmoid, true, 0, true, 2.5], [sigmoid, true, -2, true, 1.0], [sigmoid, true, 0, false, 1.0]]
      rows, dtype, logits.values: [[1, float32, normal], [131, float32, normal], [67, float32, tied], [1025, bfloat16, normal]]

inputs:
  logits: {shape: [rows, experts], dtype: dtype}
  e_score_correction_bias: {shape: [experts], dtype: float32, fill: {normal: [_mean_bias, 0.2]}, when: has_bias, constant: true}

outputs:
  weights: {shape: [rows, k], dtype: float32, tolerance: none}
  indices: {shape: [rows, k], dtype: index_dtype, tolerance: none}
  are_distinct: {from: ../oracles/routing.py:are_distinct, tolerance: exact}
  chosen: {from: ../oracles/routing.py:chosen, tolerance: auto}
  weights_by_rank: {from: ../oracles/routing.py:weights_by_rank, tolerance: auto}
