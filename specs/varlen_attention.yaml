version: 1
summary: Attention over sequences that are packed end to end, some of them empty.
oracle: ../oracles/attention.py:varlen_attention

params: {causal: false, cached: 0, sharpness: 1, scale: sharpness * size**-0.5}  # `cached` keys have no query
features: {causal: causal, scale: sharpness != 1}

domain:
  axes:
    tokens: {range: [1, 65537]}
    sequences: {range: [1, 64]}
    split: [even, uneven, some_empty, one]
    cached: [0, 150]
    kv_heads, group: [[1, 1], [3, 1], [2, 3]]
    size: [32, 64, 80, 128]
    causal, sharpness: [[false, 1], [true, 1], [true, 0.5]]
    dtype: [bfloat16, float16]
  where: kv_heads * group * (tokens + size) * (tokens + cached + size) < 2**23
  values: [normal, shifted, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: "size not in [64, 128]"}

grids:
  sweep: {generate: auto}
  splits:
    axes:
      tokens, sequences, kv_heads, group, size, dtype: [[300, 6, 2, 2, 64, bfloat16]]
      split, cached: [[uneven, 0], [some_empty, 0], [some_empty, 150], [one, 0]]
      causal: [false, true]
  scales:
    axes: {"tokens, sequences, split, kv_heads, group, size, dtype, sharpness": [[70, 3, uneven, 2, 2, 64, bfloat16, 0.5]]}
  low_scores:  # below any finite number that may stand for -inf
    axes:
      sequences, split, kv_heads, group, size, q.values, k.values: [[3, even, 1, 2, 64, high, low]]
      tokens, causal: [[3, false], [21, true]]
      dtype: [bfloat16, float16]
  edges:
    axes: {"tokens, sequences": [[0, 2], [9, 65537]], "split, kv_heads, group, size, dtype": [[even, 1, 1, 64, float16]]}
    may_reject: {match: ".", when: tokens == 0}
  models:  # Llama 3 8B on one of eight devices
    axes: {"tokens, sequences, split, kv_heads, group, size, causal, dtype": [[700, 4, uneven, 1, 4, 128, true, bfloat16]]}
  prefill:  # whole and in chunks, with grouped heads
    axes:
      tokens, sequences, cached, size, causal, v.values:
        [[530, 5, 0, 64, false, normal], [70, 1, 150, 128, true, normal], [300, 4, 150, 128, true, vanishing]]
      split, kv_heads, group, dtype: [[uneven, 2, 2, bfloat16]]
  large:
    large: true
    axes: {"tokens, sequences, split, kv_heads, group, size, causal, dtype": [[4096, 16, uneven, 8, 4, 128, true, bfloat16]]}

inputs:
  q: {shape: [tokens, kv_heads * group, size], dtype: dtype, grad: true}
  k: &keys {shape: [tokens + cached, kv_heads, size], dtype: dtype, grad: true}
  v: *keys
  _shares: {shape: [2, sequences], dtype: float32, fill: uniform, align: 16}
  cu_seqlens_q: {from: ../oracles/packing.py:query_offsets, shape: [sequences + 1], dtype: int32}
  cu_seqlens_k: {from: ../oracles/packing.py:key_offsets, shape: [sequences + 1], dtype: int32}
  max_seqlen_q: {from: ../oracles/packing.py:most_queries}
  max_seqlen_k: {from: ../oracles/packing.py:most_keys}

outputs:
  y: {shape: [tokens, kv_heads * group, size], dtype: dtype}
