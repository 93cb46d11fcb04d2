# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Rotary position embedding of q and k in place, with cosines and sines from a cache.
oracle: ../oracles/rotary.py:rotary

params:
  interleaved: false  # true pairs neighbours, as GPT-J does. false pairs i with i + rotary_dim / 2, as Llama does
  max_position: 4099
  cache_dtype: float32  # or dtype
features: {interleaved: interleaved}

domain:
  axes:
    tokens: {range: [0, 65537]}
    q_heads, k_heads: [[1, 1], [4, 4], [8, 2], [7, 1], [40, 8]]
    size, rotary_dim: [[64, 64], [128, 128], [128, 64], [256, 64], [96, 96], [80, 20]]  # the rest of a head stays
    interleaved: [false, true]
    dtype: [bfloat16, float16, float32]
  where: tokens * q_heads * size < 2**24
  may_reject: {match: ".", when: "size not in [64, 128] or rotary_dim < size or dtype == float32 or tokens == 0"}

grids:
  sweep: {generate: auto, where: tokens * q_heads * size < 2**22 + 2**11}
  long_context:  # positions that 16 bits do not hold
    axes:
      tokens, q_heads, k_heads, size, rotary_dim, max_position: [[37, 6, 3, 64, 64, 70001]]
      interleaved, dtype: [[false, bfloat16], [true, float16]]
  projections:  # q and k are cut from wider rows, or stored by heads
    axes:
      q_heads, k_heads, size, dtype: [[8, 2, 128, bfloat16]]
      tokens, rotary_dim, interleaved: [[1, 128, false], [33, 128, false], [33, 64, false], [33, 64, true]]
      q.layout, k.layout: [[sliced, sliced], [dense, sliced], [far, far]]
  models:  # Llama 3 8B and 405B, GPT-J, Phi-2, and the rotary part of DeepSeek-V3
    axes:
      q_heads, k_heads, size, rotary_dim, interleaved:
        - [32, 8, 128, 128, false]
        - [128, 8, 128, 128, false]
        - [16, 16, 256, 64, true]
        - [32, 32, 80, 32, false]
        - [128, 1, 64, 64, true]
      tokens, dtype: [[1, bfloat16], [67, bfloat16]]
  large:
    large: true
    axes: {"tokens, q_heads, k_heads, size, rotary_dim, dtype": [[32768, 32, 8, 128, 128, bfloat16]]}

inputs:
  q: {shape: [tokens, q_heads, size], dtype: dtype}
  k: {shape: [tokens, k_heads, size], dtype: dtype}
  _angles: {shape: [rotary_dim // 2], dtype: float32, fill: uniform, align: 16}
  cos_sin_cache:  # a row has the cosines, and then the sines
    {from: ../oracles/rotary.py:cache, shape: [max_position, rotary_dim], dtype: cache_dtype, constant: true}
  positions: {shape: [tokens], dtype: int64, fill: {uniform: [0, max_position]}}

outputs:
  q: {tolerance: auto}
  k: {tolerance: auto}
