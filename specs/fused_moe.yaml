version: 1
summary: For each token, the weighted sum over its experts of w2 @ (silu(gate) * up), where gate and up are the halves of w1 @ token.
oracle: ../oracles/experts.py:fused_moe
params:
  scaling: null  # of FP8 weights: by tensor, by row, or by blocks of 128 x 128
  remote: 0  # experts on other devices, which add nothing here
  global_num_experts: experts + remote
  renormalize: false  # whether a token's weights, which come from the softmax over all experts, add up to 1
  _fp8: scaling != null
  _stored: float8_e4m3fn if _fp8 else dtype
  _rows: 1 if scaling == 'row' else 128 if scaling == 'block' else 2**30  # that share a scale
  _columns: 128 if scaling == 'block' else 2**30
  _size: tokens * (top_k * (hidden + intermediate) + global_num_experts) + experts * hidden * intermediate
features: {w1_scale: _fp8, expert_map: remote > 0}
domain:
  axes:
    tokens: {range: [0, 65537]}
    hidden: {range: [64, 8192], step: 8}
    intermediate: {range: [64, 8192], step: 8}
    experts: {range: [1, 512]}
    top_k, split, renormalize: [[1, uneven, false], [2, one, true], [6, some_empty, false], [8, even, true]]
    dtype: [bfloat16, float16]
  where: top_k <= experts and _size < 9 * 2**20
  layouts: [dense, sliced, transposed, far, other_width]
  values: [normal, same_sign, tied, zero_rows, nonfinite]
  may_reject: {match: ".", when: dtype == float16 or _fp8 or hidden % 64 != 0 or intermediate % 64 != 0}
grids:
  sweep: {generate: auto}
  fp8:
    axes:
      tokens, hidden, intermediate, experts, top_k, remote: [[1, 4224, 128, 2, 2, 0], [7, 128, 128, 33, 6, 0], [33, 256, 1152, 2, 1, 0],
        [130, 384, 256, 5, 2, 0], [1100, 128, 128, 4, 2, 0], [70, 256, 128, 5, 2, 11]]
      scaling: [tensor, row, block]
      split, dtype, hidden_states.values, w1_scale.layout, w2_scale.layout:
        [[uneven, bfloat16, normal, dense, dense], [even, float16, zero_rows, transposed, dense], [even, bfloat16, normal, dense, transposed]]
  parallel: {generate: 24, axes: {remote: [1, 56], hidden: [64, 320], intermediate: [64]}, where: _size < 2**20}
  extremes:  # values beyond the range of float16, unaligned weights, and batches that a kernel takes in chunks
    axes: {"hidden, intermediate, split, dtype": [[64, 64, uneven, bfloat16]], "tokens, experts, remote, top_k, hidden_states.values, w1.layout":
      [[67, 5, 0, 2, large, dense], [67, 5, 0, 2, tiny, dense], [67, 5, 0, 2, normal, offset], [5003, 1, 0, 1, normal, dense], [32771, 3, 0, 2, normal, dense], [32871, 3, 2, 2, normal, dense]]}
  models:  # Mixtral's, Qwen3's, DeepSeek-V3's and Kimi K2's routing, with small experts; and sizes below a tile
    axes:
      experts, top_k, hidden, intermediate: [[8, 2, 512, 448], [128, 8, 128, 64], [256, 8, 64, 64], [384, 8, 64, 64], [60, 4, 24, 40]]
      tokens, split, dtype: [[1, uneven, bfloat16], [512, even, bfloat16], [129, one, bfloat16], [301, uneven, bfloat16]]
  large:  # Qwen3-30B-A3B on one of two devices, and DeepSeek-V3 on one of 64
    {large: true, axes: {"tokens, top_k, split, dtype": [[512, 8, even, bfloat16]],
      "experts, remote, hidden, intermediate, scaling": [[64, 64, 2048, 768, null], [4, 252, 7168, 2048, block]]}}
inputs:
  hidden_states: {shape: [tokens, hidden], dtype: dtype}
  w1: {shape: [experts, 2 * intermediate, hidden], dtype: _stored, fill: {normal: [0, 64 if _fp8 else hidden**-0.5]}, constant: true}
  w2: {shape: [experts, hidden, intermediate], dtype: _stored, fill: {normal: [0, 64 if _fp8 else intermediate**-0.5]}, constant: true}
  w1_scale: &scale {shape: "[experts, cdiv(2 * intermediate, _rows), cdiv(hidden, _columns)]",
    dtype: float32, fill: {uniform: [0.0002, 0.002]}, when: _fp8, constant: true}
  w2_scale: {<<: *scale, shape: "[experts, cdiv(hidden, _rows), cdiv(intermediate, _columns)]"}
  _shares: {shape: [tokens + 1, global_num_experts], dtype: float32, fill: uniform, align: 16}
  topk_ids: {from: ../oracles/experts_data.py:topk_ids, shape: [tokens, top_k], dtype: int32}
  router_logits: {from: ../oracles/experts_data.py:router_logits, shape: [tokens, global_num_experts], dtype: float32, align: 16}
  topk_weights: {from: ../oracles/experts_data.py:topk_weights, shape: [tokens, top_k], dtype: float32}
  expert_map: {from: ../oracles/experts_data.py:expert_map, shape: [global_num_experts], dtype: int32, when: remote > 0}
outputs:  # with FP8 weights, a kernel may quantize the tokens and the activations too
  y: {shape: [tokens, hidden], dtype: dtype, tolerance: {auto: {operands: float8_e4m3fn if _fp8 else null}}}
