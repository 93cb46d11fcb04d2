version: 1
summary: The linear attention of Gated DeltaNet, with a state that each token decays, corrects and reads.
oracle: ../oracles/gated_delta_rule.py:gated_delta_rule

params:
  packed: split != 'batch'  # then the sequences share the tokens of one row. Otherwise each has a row
  batch: 1 if packed else sequences
  heads: key_heads * group  # head h uses the query and key head h // group
  alike: 0  # how much the keys have in common
  sharpness: 1
  scale: sharpness * key_size**-0.5
  use_qk_l2norm_in_kernel: normalize  # q and k are first divided by sqrt(their sum of squares + 1e-6)
  output_final_state: true
  _unit: 1 if normalize else key_size**-0.5  # a key's length is near 1, or the state would diverge
  _keys: "[alike * _unit, (1 - alike**2)**0.5 * _unit]"
features: {initial_state: continued, cu_seqlens: packed, scale: sharpness != 1, use_qk_l2norm_in_kernel: normalize}

domain:
  axes:
    tokens: {range: [1, 4097]}
    sequences, split: [[1, batch], [3, batch], [4, uneven], [5, some_empty]]
    continued: [false, true]  # if not, the state starts as zeros
    decay, alike: [[0.02, 0], [0.02, 0.9], [1, 0], [20, 0]]  # g lies between -decay and 0
    key_heads, group, key_size, value_size: [[1, 1, 64, 64], [2, 1, 128, 128], [2, 2, 32, 64], [3, 1, 48, 20]]
    sharpness, normalize: [[1, false], [0.5, false], [1, true], [0.5, true]]
    dtype: [bfloat16, float16]
  where: (tokens >= 4 or split != 'uneven') and sequences * tokens * heads * key_size < 2**21
  values: [normal, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: key_size != value_size or split == 'some_empty' or sequences == 0 or dtype == float32}

grids:
  sweep: {generate: auto, where: sequences * tokens * heads * key_size <= 4097 * 64}
  chunks:  # lengths around a chunk's, alone and packed; many sequences, and none
    axes:
      tokens, sequences, split:
        [[63, 2, batch], [64, 2, batch], [65, 2, batch], [191, 3, even], [257, 2, even], [200, 67, even], [1, 0, batch]]
      continued, decay, dtype: [[false, 0.02, float16], [true, 0.02, bfloat16], [true, 20, bfloat16], [true, 1, float32]]
      key_heads, group, key_size, value_size, normalize: [[1, 1, 64, 64, false]]
  models:  # Qwen3-Next on one of eight devices, in a prefill and in a step of decoding
    axes:
      tokens, sequences, split, normalize: [[150, 2, uneven, true], [1, 3, batch, true], [70, 1, batch, false]]
      continued, decay, key_heads, group, key_size, value_size, dtype: [[true, 1, 2, 2, 128, 128, bfloat16]]
  large:
    large: true
    axes:
      tokens, sequences, key_heads, key_size, value_size: [[8192, 1, 4, 128, 128], [2, 8193, 4, 32, 32]]
      split, continued, decay, group, normalize, dtype: [[batch, true, 0.02, 2, false, bfloat16]]

inputs:
  q: {shape: [batch, tokens, key_heads, key_size], dtype: dtype, grad: true}
  k: {shape: [batch, tokens, key_heads, key_size], dtype: dtype, grad: true, fill: {normal: _keys}}
  v: {shape: [batch, tokens, heads, value_size], dtype: dtype, grad: true}
  g: {shape: [batch, tokens, heads], dtype: float32, grad: true, fill: {uniform: [-decay, 0]}}
  beta: {shape: [batch, tokens, heads], dtype: dtype, grad: true, fill: uniform}
  initial_state: {shape: [sequences, heads, key_size, value_size], dtype: float32, grad: true, when: continued}
  _shares: {shape: [1, sequences], dtype: float32, fill: uniform, align: 16}
  cu_seqlens: {from: ../oracles/sequences.py:offsets, shape: [sequences + 1], dtype: int32, when: packed}
outputs:
  o: {shape: [batch, tokens, heads, value_size], dtype: dtype}
  final_state: {shape: [sequences, heads, key_size, value_size], dtype: float32, when: output_final_state}
