# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Rotary position embedding of q and k, in place, by complex frequencies.
oracle: ../oracles/rope.py:reference

implementations:
  cuda:
    call: ../kernels/cuda/rope.py:apply_fused_qk_complex_rope_inplace
    device: cuda
    emulate: _size < 2**24
    inputs: &own_prepare
      prepared: {from: ../kernels/contracts.py:prepare_fused_qk_complex_rope_inplace}
  triton:
    call: ../kernels/triton/rope.py:apply_fused_qk_complex_rope_inplace
    device: cuda
    requires: [triton]
    emulate: _size < 2**22 and dtype != bfloat16  # the interpreter truncates bf16
    inputs: *own_prepare

params:
  k_heads: q_heads
  packed: false
  offset: 0
  k_offset: offset
  head_gap: 0
  heads_first: false
  data: normal
  _size: tokens * (q_heads + k_heads) * head_size
  _pitch: head_size + head_gap
  # The usual limits against the complex product. They are under one step from 2 (bf16) or 4 (fp16).
  _floor: 8e-3 if dtype == bfloat16 else 2e-3

domain:
  axes:
    tokens: {range: [0, 262147]}
    q_heads: {range: [1, 65537]}
    k_heads: {range: [1, 128]}
    head_size: {range: [2, 512], step: 2}
    dtype: [bfloat16, float16]
    data: [normal, zeros, edges, nonfinite]
    packed, head_gap: [[false, 0], [true, 0], [false, 1], [false, 8]]
  values: [normal, shifted, large, tiny, same_sign, clustered, tied, outliers, zero_rows]  # of the angles

grids:
  basic:
    axes:
      tokens, q_heads, head_size: [[1024, 16, 72], [4096, 8, 128], [37, 4, 64]]
      dtype: [bfloat16, float16]

  # With `packed`, q and k are views of one QKV tensor, whose v must not change.
  heads:
    axes:
      tokens, q_heads, k_heads, head_size:
        - [1, 1, 1, 2]
        - [5, 3, 1, 6]
        - [37, 8, 2, 96]
        - [19, 2, 5, 64]
        - [3, 33, 3, 260]
      dtype: [bfloat16, float16]
      packed: [false, true]

  empty:
    axes:
      tokens, q_heads, head_size: [[0, 4, 64]]
      dtype: [bfloat16, float16]

  unaligned:
    axes:
      tokens, q_heads, head_size: [[7, 3, 64], [5, 2, 72]]
      dtype: [bfloat16, float16]
      offset, k_offset, head_gap: [[1, 0, 0], [0, 1, 0], [2, 4, 0], [0, 0, 1], [0, 0, 8]]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      tokens, q_heads, k_heads, head_size: [[7, 3, 2, 64]]
      dtype: [float16]
      heads_first: [true]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      tokens, q_heads, k_heads, head_size: [[65537, 1, 1, 8], [1, 65537, 1, 8]]
      dtype: [float16]

  values:
    axes:
      tokens, q_heads, head_size: [[37, 4, 64]]
      dtype: [bfloat16, float16]
      data: [zeros, edges, nonfinite]

  large:
    large: true
    axes:
      tokens, q_heads, k_heads, head_size: [[262147, 64, 1, 128], [262147, 1, 64, 128]]
      dtype: [bfloat16]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      tokens, q_heads, head_size: [[32768, 16, 128]]
      dtype: [bfloat16]

inputs:
  own_q:
    shape: [tokens, q_heads, head_size]
    strides: "[_pitch, tokens * _pitch, 1] if heads_first else [q_heads * _pitch, _pitch, 1]"
    dtype: dtype
    fill: data
    offset: offset
    when: not packed
  own_k:
    shape: [tokens, k_heads, head_size]
    strides: "[_pitch, tokens * _pitch, 1] if heads_first else [k_heads * _pitch, _pitch, 1]"
    dtype: dtype
    fill: data
    offset: k_offset
    when: not packed
  qkv: {shape: [tokens, q_heads + 2 * k_heads, head_size], dtype: dtype, fill: data, offset: offset, when: packed}
  angles: {shape: [tokens, head_size // 2], dtype: float32}
  q: {from: ../oracles/rope.py:choose_q}
  k: {from: ../oracles/rope.py:choose_k}
  freqs_cis: {from: ../oracles/rope.py:unit_circle}
  prepared: {from: ../oracles/rope.py:prepare}

outputs:
  q: &rotated
    tolerance: {one_of: true, ulp: 1 if data == normal else null, atol: _floor if data == normal else null}
  k: *rotated
