version: 1
summary: One step of decoding over a paged cache, which may first take in the new key and value.
oracle: ../oracles/paging.py:decode
params:
  {append: false, shared: 0, sharpness: 1, scale: sharpness * size**-0.5, _width: "cdiv(longest, page_size)",
   finite_unused: false, fp8: false, k_scale: 1.3 if fp8 else null, v_scale: 0.37 if fp8 else null}
features: {k_new: append, scale: sharpness != 1}
options: {k_scale: fp8, v_scale: fp8}

domain:
  axes:
    batch: {range: [1, 65537]}
    longest: {range: [1, 65537]}  # of the sequences
    page_size: [1, 16, 48, 256]
    shared: [0, 2]  # leading pages that the sequences have in common
    kv_heads, group: [[1, 1], [3, 1], [2, 4], [1, 8]]
    size: [64, 80, 128, 256]
    append, sharpness: [[false, 1], [true, 1], [false, 0.5]]
    dtype: [bfloat16, float16]
  where: batch * _width * page_size * kv_heads * group * size < 2**25
  values: [normal, shifted, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: "page_size != 16 or size not in [64, 128]"}

grids:
  sweep: {generate: auto, where: batch * _width * page_size * kv_heads * group * size < 2**22 + 2**11}
  pages:
    axes:
      batch, page_size, kv_heads, group, size, dtype: [[5, 16, 2, 4, 64, bfloat16]]
      longest, shared: [[1, 0], [16, 0], [17, 0], [150, 2]]
      append: [false, true]
  scaled_append:
    axes: {"batch, longest, page_size, kv_heads, group, size, dtype, append, sharpness": [[5, 17, 16, 2, 4, 64, bfloat16, true, 0.5]]}
  page_sizes:  # other than the usual one, with the cache stored in other orders
    axes:
      batch, longest, kv_heads, group, size, dtype: [[3, 70, 2, 2, 64, float16]]
      page_size: [1, 48]
      k_cache.layout, v_cache.layout: [[transposed, dense], [dense, transposed]]
  low_scores:  # below any finite number that may stand for -inf
    axes:
      batch, page_size, kv_heads, group, size, q.values, k_cache.values: [[5, 16, 1, 4, 64, high, low]]
      longest: [1, 7]
      dtype: [bfloat16, float16]
  fp8:
    axes:
      batch, longest, kv_heads, group, dtype: [[5, 150, 2, 4, bfloat16], [5, 17, 3, 1, float16], [2, 2100, 1, 4, bfloat16]]
      page_size, size, fp8, sharpness: [[16, 128, true, 1], [16, 128, true, 0.5]]
    may_reject: {match: ".", when: fp8}
  edges:
    axes:
      batch, longest, page_size: [[0, 5, 16], [8195, 3, 16], [16384, 2, 16], [65537, 1, 1]]
      kv_heads, group, size, dtype: [[1, 1, 64, float16]]
    may_reject: {match: ".", when: batch == 0}
  models:  # Llama 3 8B on one of eight devices
    axes: {"batch, longest, page_size, kv_heads, group, size, dtype": [[4, 2100, 16, 1, 4, 128, bfloat16], [33, 520, 16, 1, 1, 64, float16]]}
  large:
    large: true
    axes: {"batch, longest, page_size, kv_heads, group, size, dtype": [[8, 8192, 16, 8, 4, 128, bfloat16]]}

inputs:
  q: {shape: [batch, kv_heads * group, size], dtype: dtype}
  k_cache: &cache
    {shape: [batch * _width + 1, page_size, kv_heads, size], dtype: float8_e4m3fn if fp8 else dtype,
     ignore: {from: ../oracles/paging.py:unfilled}, poison: 256 if finite_unused else null}
  v_cache: *cache
  k_new: &new {shape: [batch, kv_heads, size], dtype: dtype, when: append}
  v_new: *new
  _shares: {shape: [batch, _width + 1], dtype: float32, fill: uniform, align: 16}
  seq_lens: {from: ../oracles/paging.py:lengths, shape: [batch], dtype: int32}  # with the new token
  block_table: {from: ../oracles/paging.py:table, shape: [batch, _width], dtype: int32}

outputs:
  y: {shape: [batch, kv_heads * group, size], dtype: dtype}
  k_cache: &appended {when: append, tolerance: exact}
  v_cache: *appended
