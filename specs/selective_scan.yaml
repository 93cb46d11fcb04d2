version: 1
summary: The selective scan of Mamba-2, or of Mamba-1, with a state that each token decays, adds to and reads.
oracle: ../oracles/selective_scan.py:selective_scan

params:
  mamba: 2  # with 1, each head is one channel, and A has a rate for each element of its state
  packed: split != 'batch'  # then the sequences share the tokens of one row. Otherwise each has a row
  batch: 1 if packed else sequences
  heads: groups * group * (size // 8 if mamba == 1 else 1)  # the heads of a group are neighbours, and share B and C
  head_size: 1 if mamba == 1 else size
  state_size: state // 8 if mamba == 1 else state
features: {initial_states: continued, cu_seqlens: packed, D: has_D, z: has_z, dt_bias: dt_softplus}

domain:
  axes:
    tokens: {range: [1, 4097]}
    sequences, split: [[1, batch], [3, batch], [4, uneven], [5, some_empty]]
    continued: [false, true]  # if not, the state starts as zeros
    decay: [0.01, 1, 40]  # the greatest size of A
    groups, group, size, state: [[1, 1, 64, 32], [1, 2, 64, 128], [2, 2, 32, 64], [1, 3, 24, 40]]
    has_D, has_z, dt_softplus: [[false, false, false], [true, false, true], [true, true, true], [false, true, false], [true, false, false], [false, false, true]]
    dtype: [bfloat16, float16]
  where: (tokens >= 4 or split != 'uneven') and sequences * tokens * groups * group * state < 2**20
  values: [normal, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: size == 24 or split == 'some_empty' or sequences == 0 or dtype == float32}

grids:
  sweep: {generate: auto, where: sequences * tokens * groups * group * state <= 4097 * 32}
  chunks:  # lengths around a chunk's, alone and packed; many sequences, and none
    axes:
      tokens, sequences, split: [[65, 2, batch], [256, 1, batch], [257, 1, batch], [511, 2, even], [300, 67, even], [1, 0, batch]]
      continued, decay, dtype: [[false, 0.01, float16], [true, 0.01, bfloat16], [true, 40, bfloat16]]
      groups, group, size, state, has_D, has_z, dt_softplus: [[1, 1, 64, 32, false, false, false]]
  models:  # a part of a layer of Mamba-2. On an outlier of dt, log(1 + exp(dt)) overflows
    axes:
      tokens, sequences, split, dt.values: [[300, 3, uneven, normal], [1, 3, batch, normal], [600, 1, batch, outliers]]
      continued: [false, true]
      decay, groups, group, size, state, has_D, has_z, dt_softplus, dtype: [[1, 1, 2, 64, 128, true, false, true, bfloat16], [1, 1, 2, 32, 32, true, false, true, float32]]
  large:
    large: true
    axes:
      tokens, sequences, size, state: [[8192, 1, 64, 128], [2, 8193, 32, 32]]
      split, continued, decay, groups, group, has_D, has_z, dt_softplus, dtype: [[batch, true, 1, 2, 4, true, true, true, bfloat16]]

inputs:
  x: &tokens {shape: [batch, tokens, heads, head_size], dtype: dtype, grad: true}
  dt: {shape: [batch, tokens, heads], dtype: dtype, grad: true, fill: normal if dt_softplus else uniform}
  A: {shape: "[heads, state_size] if mamba == 1 else [heads]", dtype: float32, grad: true, fill: {uniform: [-decay, -decay / 8]}}
  B: {shape: [batch, tokens, groups, state_size], dtype: dtype, grad: true, fill: {normal: [0, state_size**-0.5]}}
  C: {shape: [batch, tokens, groups, state_size], dtype: dtype, grad: true}
  D: {shape: [heads], dtype: float32, grad: true, when: has_D}
  z: {<<: *tokens, when: has_z}
  dt_bias:  # with it, the step is softplus(dt + dt_bias)
    {shape: [heads], dtype: float32, grad: true, when: dt_softplus, fill: {uniform: [-4, 0]}}
  initial_states: {shape: [sequences, heads, head_size, state_size], dtype: float32, grad: true, when: continued}
  _shares: {shape: [1, sequences], dtype: float32, fill: uniform, align: 16}
  cu_seqlens: {from: ../oracles/sequences.py:offsets, shape: [sequences + 1], dtype: int32, when: packed}
outputs:
  y: {shape: [batch, tokens, heads, head_size], dtype: dtype}
  final_states: {shape: [sequences, heads, head_size, state_size], dtype: float32}
