version: 1
summary: A causal convolution of each channel over packed sequences, whose last inputs are kept in a pool of states.
oracle: ../oracles/causal_conv1d.py:causal_conv1d

params:
  update: split == 'update'  # a step of decoding: each sequence has a state and one token. Otherwise it is a prefill
  sequences: tokens if update else min(prompts, tokens)
  state_len: width - 1 + spare
  left_aligned: false  # a state is shifted whole, and ends with the newest input. If true, its spare columns are unused
  kept: width - 1 if left_aligned else state_len
features: {bias: has_bias, activation: activation != 'silu'}

domain:
  axes:
    tokens: {range: [1, 65537]}
    prompts: {range: [1, 256]}
    split: [update, even, uneven, some_empty]
    padded: [false, true]  # some sequences have the index -1. They touch no state, and their rows of y are not judged
    dim: [5, 64, 264, 1536]
    width, spare: [[4, 0], [4, 1], [4, 5], [3, 0], [2, 0], [2, 2]]
    has_bias, activation: [[false, silu], [true, silu], [true, null], [false, null]]
    dtype: [bfloat16, float16, float32]
  where: (tokens * width + sequences * state_len) * dim < 2**24
  values: [normal, shifted, large, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: dim % 8 or width != 4 or spare or dtype == float32 or activation != 'silu' or tokens == 0}

grids:
  sweep: {generate: auto, where: (tokens * width + sequences * state_len) * dim < 2**22}
  short:  # sequences that fill only part of their state
    axes:
      prompts, split, padded, dim, width, has_bias, activation, dtype: [[9, even, true, 64, 4, false, silu, bfloat16]]
      tokens: [13, 22, 31, 49]
      spare: [0, 5]
  ends:
    axes: {"tokens, split": [[0, some_empty], [16390, uneven], [32771, uneven], [65537, uneven]],
      "prompts, sequences, padded, dim, width, spare, has_bias, activation, dtype": [[2, 2, false, 64, 4, 0, false, silu, bfloat16]]}
  models:  # Mamba-2 2.7B and Qwen3-Next. Servers store a state with its channels last
    axes:
      dim, has_bias, conv_states.layout: [[5376, true, dense], [8192, false, transposed]]
      tokens, prompts, split, padded: [[1, 1, update, false], [16, 1, update, true], [130, 3, uneven, false]]
      width, spare, activation, dtype: [[4, 0, silu, bfloat16]]
  large:
    large: true
    axes:
      tokens, prompts, split, padded, dim, width, spare: [[4096, 16, uneven, true, 8192, 4, 0]]
      has_bias, activation, dtype: [[false, silu, bfloat16]]

inputs:
  x: {shape: [tokens, dim], dtype: dtype}
  weight: {shape: [dim, width], dtype: dtype, constant: true}  # its last column meets the newest input
  bias: {shape: [dim], dtype: dtype, constant: true, when: has_bias}
  conv_states: {shape: [sequences + 1, dim, state_len], dtype: dtype, ignore: {from: ../oracles/causal_conv1d.py:unread}}
  _shares: {shape: [4, sequences], dtype: float32, fill: uniform, align: 16}
  cu_seqlens: {from: ../oracles/sequences.py:offsets, shape: [sequences + 1], dtype: int32}
  cache_indices: {from: ../oracles/causal_conv1d.py:slots, shape: [sequences], dtype: int32}
  has_initial_state: {from: ../oracles/causal_conv1d.py:continued, shape: [sequences], dtype: bool}  # if not, zeros

outputs:
  y: {shape: [tokens, dim], dtype: dtype, ignore: {from: ../oracles/causal_conv1d.py:of_padding}}
  conv_states: {tolerance: exact}
