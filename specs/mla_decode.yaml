version: 1
summary: Decoding with multi-head latent attention. A paged cache holds one key for all heads, which starts with the value.
oracle: ../oracles/latent_attention.py:decode

params:  # the scale is that of a head before the projections were absorbed, so no shape tells it
  {q_len: 1, shared: 0, return_lse: false, finite_unused: false, fp8: false, kv_scale: 0.7 if fp8 else null,
   size: kv_lora_rank + rope_size, scale: (128 + rope_size)**-0.5, _width: "cdiv(longest, page_size)"}
features: {q_len: q_len > 1, lse: return_lse}
options: {kv_scale: fp8}

domain:
  axes:
    batch: {range: [1, 129]}
    longest: {range: [1, 8193]}  # of the sequences
    page_size, shared: [[64, 0], [64, 2], [1, 2], [16, 0]]  # `shared` leading pages serve several sequences
    heads, kv_lora_rank, rope_size: [[16, 512, 64], [128, 512, 64], [5, 512, 64], [40, 256, 32]]
    q_len, return_lse: [[1, false], [1, true], [3, false]]
    dtype: [bfloat16, float16]
  where: longest >= q_len and batch * (_width * page_size + q_len * heads) * (size + q_len * heads) < 2**23
  values: [normal, shifted, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: "page_size != 64 or heads not in [16, 128] or fp8 or batch == 0"}

grids:
  sweep: {generate: auto}
  pages:  # a draft's tokens may lie in two pages or two splits, so that its first sees nothing of the last
    axes:
      batch, page_size, heads, kv_lora_rank, rope_size, dtype: [[3, 64, 16, 512, 64, bfloat16]]
      longest: [64, 65, 129, 257, 300, 513, 1025]
      q_len, return_lse, fp8: [[1, false, false], [2, true, false], [3, false, false], [1, true, true], [2, false, true]]
  low_scores:  # below any finite number that may stand for -inf
    axes:
      batch, page_size, heads, kv_lora_rank, rope_size, q.values, kv_cache.values: [[5, 64, 16, 512, 64, high, low]]
      longest, q_len: [[1, 1], [7, 1], [7, 2]]
      dtype: [bfloat16, float16]
  edges:
    axes:
      batch, longest, page_size, heads, kv_lora_rank, rope_size:
        [[0, 5, 64, 16, 512, 64], [129, 1, 64, 16, 512, 64], [260, 3, 64, 16, 512, 64], [2, 70, 48, 1, 512, 64],
         [2, 300, 128, 64, 384, 64], [1, 65537, 1, 8, 256, 32]]
      dtype: [float16]
  models:  # DeepSeek-V3, whole and on one of eight devices, over enough keys that a kernel splits them
    axes:
      batch, longest, heads, q_len, return_lse, fp8:
        [[2, 1100, 128, 1, false, false], [1, 17000, 16, 1, false, false], [4, 2100, 16, 2, true, false], [2, 2100, 16, 1, false, true]]
      page_size, kv_lora_rank, rope_size, dtype: [[64, 512, 64, bfloat16]]
  large: {large: true, axes: {"batch, longest, page_size, heads, kv_lora_rank, rope_size, dtype":
    [[16, 8192, 64, 128, 512, 64, bfloat16]]}}

inputs:
  q: {shape: [batch * q_len, heads, size], dtype: dtype}
  kv_cache:
    {shape: [batch * _width + 1, page_size, size], dtype: float8_e4m3fn if fp8 else dtype,
     ignore: {from: ../oracles/latent_attention.py:unfilled}, poison: 256 if finite_unused else null}
  _shares: {shape: [batch, _width + 1], dtype: float32, fill: uniform, align: 16}
  seq_lens: {from: ../oracles/latent_attention.py:lengths, shape: [batch], dtype: int32}  # with the queries' tokens
  block_table: {from: ../oracles/paging.py:table, shape: [batch, _width], dtype: int32}

outputs:
  y: {shape: [batch * q_len, heads, kv_lora_rank], dtype: dtype}
  lse: {shape: [batch * q_len, heads], dtype: float32, when: return_lse}
