version: 1
summary: Write each token's key and value to its slot of a paged cache, in place. An FP8 cache holds them over a scale.
oracle: ../oracles/kv_cache.py:write

params:
  kv_cache_dtype: "'auto'"  # that of the keys
  padding: "'none'"  # which tokens have the slot -1, and are not written
  order: "'scattered'"  # as in decoding. `runs` fills page after page, as a prefill does
  value_size: size  # an implementation may set this and the next
  scales_by_head: false
  pages: cdiv(tokens * 3, page_size * 2) + 3
  _is_fp8: kv_cache_dtype != 'auto'
  _stored: float8_e4m3fn if kv_cache_dtype == 'fp8_e4m3' else float8_e5m2 if _is_fp8 else dtype
  _least_scale: 2 / (448 if kv_cache_dtype == 'fp8_e4m3' else 57344)  # so that some values saturate
features: {k_scale: _is_fp8}

domain:
  axes:
    tokens: {range: [0, 65537]}
    heads: {range: [1, 128]}
    size: [128, 64, 80, 256]
    page_size: [16, 1, 48]
    padding, order: [[none, scattered], [none, runs], [tail, runs], [scattered, scattered]]
    kv_cache_dtype: [auto, fp8_e4m3, fp8_e5m2]
    dtype: [bfloat16, float16]
  where: pages * page_size * heads * size < 2**24
  values: [normal, large, tiny, outliers, zero_rows, nonfinite]
  may_reject: {match: ".", when: "page_size != 16 or size not in [64, 128] or kv_cache_dtype == 'fp8_e5m2'"}

grids:
  sweep: {generate: auto, where: pages * page_size * heads * size < 2**23}
  both_caches:  # kernels want them alike. `far` puts pages past 2^31 and 2^32 elements
    axes:
      tokens, heads, size, page_size, dtype: [[70, 2, 128, 16, bfloat16]]
      key_cache.layout, value_cache.layout: [[far, far], [sliced, sliced]]
      slot_mapping.layout: [dense, other_width]
      kv_cache_dtype: [auto, fp8_e4m3]
  only_padding: {axes: {"tokens, heads, size, page_size, padding, dtype": [[8, 2, 64, 16, all, float16]]}}
  models:  # Llama 3 8B, and a latent cache as DeepSeek-V3's
    axes:
      tokens, heads, size, page_size: [[1, 8, 128, 16], [520, 8, 128, 16], [33, 1, 576, 64]]
      kv_cache_dtype, dtype: [[auto, bfloat16], [fp8_e4m3, bfloat16]]
  large:  # dense caches of over 2^31 elements
    large: true
    axes: {"tokens, pages, heads, size, page_size, dtype": [[8192, 133120, 8, 128, 16, bfloat16]]}

inputs:
  key: {shape: [tokens, heads, size], dtype: dtype}
  value: {shape: [tokens, heads, value_size], dtype: dtype}
  key_cache: {shape: [pages, page_size, heads, size], dtype: _stored, fill: normal}
  value_cache: {shape: [pages, page_size, heads, value_size], dtype: _stored, fill: normal}
  _shares: {shape: [2, pages * page_size], dtype: float32, fill: uniform, align: 16}
  slot_mapping: {from: ../oracles/kv_cache.py:slots, shape: [tokens], dtype: int64}  # page * page_size + place in it
  k_scale: &scale
    {shape: [heads if scales_by_head else 1], dtype: float32, fill: {uniform: [_least_scale, 3 * _least_scale]}, constant: true, when: _is_fp8}
  v_scale: *scale

outputs:
  key_cache: &written {tolerance: {exact: not _is_fp8, auto: _is_fp8}}
  value_cache: *written
