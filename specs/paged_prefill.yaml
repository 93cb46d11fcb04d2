version: 1
summary: Ragged queries over a paged cache, which holds a prefix of each sequence and the queries' own keys.
oracle: ../oracles/paged_prefill.py:prefill
params:  # `cached` keys have no query, and `shared` leading pages serve several sequences
  {causal: true, window: null, sharpness: 1, scale: sharpness * size**-0.5, shared: 0, finite_unused: false, option: null,
   return_lse: option == 'lse', softcap: 2.5 if option == 'softcap' else null, fp8: option == 'fp8', k_scale: 1.3 if fp8 else null,
   v_scale: 0.37 if fp8 else null, page_size: 16, kv_heads: 2, group: 4, size: 128, dtype: bfloat16, _width: "cdiv(max(tokens + cached, 1), page_size)"}
features: {causal: not causal, window: window != null, scale: sharpness != 1, lse: return_lse}
options: {softcap: softcap != null, sinks: option == 'sinks', alibi_slopes: option == 'alibi', k_scale: fp8, v_scale: fp8}
domain:
  axes:
    tokens: {range: [1, 1025]}
    cached: {range: [0, 32769]}
    sequences, split, shared: [[1, one, 0], [4, some_empty, 0], [7, decodes, 2]]
    page_size: [1, 16, 256]
    kv_heads, group, size: [[2, 4, 128], [1, 7, 64], [3, 1, 80]]
    causal, window, sharpness, return_lse: [[true, null, 1, false], [true, 70, 0.5, false], [false, null, 1, true]]
    dtype: [bfloat16, float16]
  where: kv_heads * (group * tokens + sequences * size) * (_width * page_size + size) < 2**23 + 2**20
  values: [normal, shifted, tiny, same_sign, outliers, zero_rows]
  may_reject: {match: ".", when: "page_size != 16 or size not in [64, 128] or fp8 or tokens == 0"}
grids:
  sweep: {generate: auto}
  steps:  # a prefill in chunks beside decodes; decodes over enough keys that a kernel splits them; a draft's tokens
    axes:
      tokens, sequences, split, cached, dtype: [[150, 4, decodes, 300, bfloat16], [3, 3, even, 5000, bfloat16], [8, 2, even, 700, float16]]
      option, window: [[null, null], [null, 1], [null, 70], [lse, null], [softcap, null], [sinks, null], [sinks, 70], [alibi, null], [fp8, null]]
  pairs:  # each two options together. Kernels shift ALiBi's bias by a constant, which only the lse would show
    axes: {"tokens, sequences, split, cached": [[40, 3, decodes, 150]], causal: [true, false], window: [null, 20], sharpness: [1, 0.5],
      return_lse: [false, true], softcap: [null, 2.5], fp8: [false, true], option: [null, sinks, alibi]}
    where: (not causal) + (window != null) + (sharpness != 1) + return_lse + (softcap != null) + fp8 + (option != null) == 2 and not (return_lse and option == 'alibi')
    may_reject: {match: "."}
  extreme_scores:  # below any finite number that may stand for -inf, and past where a tanh by exp overflows
    axes: {"tokens, sequences, split, cached": [[9, 3, even, 4]], dtype: [bfloat16, float16],
      "q.values, k_cache.values, option": [[high, low, null], [shifted, normal, softcap], [shifted, normal, sinks]]}
  others:  # no query, many sequences, pages of 48; the heads of Llama 3 8B, Llama 3 70B and Gemma 2 9B; long sequences
    axes:
      tokens, sequences, split, cached, page_size, kv_heads, group, size:
        [[0, 2, even, 5, 16, 1, 1, 128], [70, 70, even, 900, 16, 1, 1, 128], [300, 260, decodes, 0, 16, 1, 1, 128],
         [60, 3, even, 200, 48, 2, 2, 128], [140, 3, uneven, 300, 16, 8, 4, 128], [512, 2, decodes, 1024, 16, 1, 8, 128],
         [70, 2, even, 150, 16, 8, 2, 256], [2100, 1, one, 0, 16, 1, 1, 128], [2, 1, one, 65537, 1, 1, 1, 128]]
  large: {large: true, axes: {"tokens, sequences, split, cached, kv_heads": [[2048, 8, uneven, 4096, 8]]}}
inputs:
  q: {shape: [tokens, kv_heads * group, size], dtype: dtype}
  k_cache: &cache
    {shape: [sequences * _width + 1, page_size, kv_heads, size], dtype: float8_e4m3fn if fp8 else dtype,
     ignore: {from: ../oracles/paging.py:unfilled}, poison: 256 if finite_unused else null}
  v_cache: *cache
  sinks: {shape: [kv_heads * group], dtype: dtype, fill: {normal: [3, 3]}, when: option == 'sinks', constant: true}
  alibi_slopes: {shape: [kv_heads * group], dtype: float32, fill: {uniform: [0, 0.2]}, when: option == 'alibi', constant: true}
  _shares: {shape: [2, sequences], dtype: float32, fill: uniform, align: 16}
  _places: {shape: [sequences, _width + 1], dtype: float32, fill: uniform, align: 16}
  cu_seqlens_q: {from: ../oracles/paged_prefill.py:query_offsets, shape: [sequences + 1], dtype: int32}
  seq_lens: {from: ../oracles/paged_prefill.py:lengths, shape: [sequences], dtype: int32}  # with the queries' tokens
  block_table: {from: ../oracles/paged_prefill.py:table, shape: [sequences, _width], dtype: int32}
  max_seqlen_q: {from: ../oracles/packing.py:most_queries, index: false}
  max_seqlen_k: {from: ../oracles/paged_prefill.py:most_keys, index: false}
outputs:
  y: {shape: [tokens, kv_heads * group, size], dtype: dtype}
  lse: {shape: [tokens, kv_heads * group], dtype: float32, when: return_lse}
