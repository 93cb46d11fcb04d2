version: 1
summary: Scaled dot-product attention with grouped heads, a causal mask, a sliding window and the log-sum-exp.
oracle: ../oracles/attention.py:attention

params:
  {causal: false, window: null, return_lse: false, sharpness: 1, kv_len: q_len, scale: sharpness * size**-0.5,
   v_size: size, window_right: null, option: null, softcap: 2.5 if option == 'softcap' else null,
   shift: kv_len - q_len,  # under `causal`, query i sees the keys up to i + shift
   _blind: "max(-shift, 0) if causal else 0"}  # the first queries see no key: y is 0 there, and lse is not judged
features: {causal: causal, window: window != null, scale: sharpness != 1, lse: return_lse}
options: {v_size: v_size != size, window_right: window_right != null, softcap: softcap != null, sinks: option == 'sinks',
          alibi_slopes: option == 'alibi'}

domain:
  axes:
    batch, kv_heads, group: [[1, 1, 1], [2, 3, 1], [2, 2, 3], [1, 1, 4]]
    q_len: {range: [1, 65537]}
    kv_len: {range: [1, 65537]}
    size: [32, 64, 80, 128, 256]
    causal, window: [[false, null], [true, null], [true, 1], [true, 70]]
    sharpness, return_lse: [[1, false], [1, true], [0.5, false]]
    dtype: [bfloat16, float16]
  where: batch * kv_heads * group * (q_len + size) * (kv_len + size) < 2**23
  values: [normal, shifted, tiny, same_sign, clustered, tied, outliers, zero_rows]
  may_reject: {match: ".", when: "size not in [64, 128]"}

grids:
  sweep:
    generate: auto
    axes: {"causal, window": [[false, null], [true, null], [true, 1], [true, 70], [false, 70]]}
    may_reject: &one_sided {match: ".", when: window != null and not causal}
  plain:  # every score is below any finite number that may stand for -inf, in a mask or in a tile's padding
    axes:
      batch, kv_heads, group, q_len, size, q.values, k.values: [[1, 2, 1, 7, 64, high, low]]
      kv_len, causal, window: [[1, false, null], [7, false, null], [7, true, null], [7, true, 1]]
      dtype: [bfloat16, float16]
  masks:
    axes:
      batch, kv_heads, group, size, dtype: [[1, 2, 2, 64, bfloat16]]
      q_len, kv_len: [[130, 130], [33, 200], [150, 70]]
      causal, window, return_lse: [[true, null, false], [true, null, true], [true, 40, false], [false, 40, false]]
    may_reject: *one_sided
  edges:
    axes: {"batch, kv_heads, q_len, size": [[0, 1, 5, 64], [65537, 1, 1, 64], [1, 2, 129, 128]], group: [1], dtype: [float16]}
    may_reject: {match: ".", when: batch == 0}
  models:  # Llama 3 8B on one of eight devices: prefill and decode
    axes:
      batch, q_len, kv_len, causal: [[1, 512, 512, true], [2, 1, 2048, false], [1, 3, 4100, true]]
      kv_heads, group, size, dtype: [[1, 4, 128, bfloat16]]
  others:  # the heads of Llama 3 8B and of Falcon 7B, a large batch, and a long prefill
    axes:
      batch, kv_heads, group, q_len, causal:
        [[1, 8, 4, 19, false], [1, 1, 71, 19, false], [37, 2, 1, 19, false], [1, 1, 1, 1100, true]]
      size, dtype: [[64, bfloat16]]
  decoding:  # over enough keys that a kernel splits them
    axes:
      batch, kv_heads, group, q_len, kv_len, dtype: [[1, 1, 1, 1, 4100, bfloat16]]
      size, sharpness, q.values: [[64, 0.5, normal], [80, 1, normal], [128, 1, shifted]]
  options:  # with queries that see no key, and over enough keys that a kernel splits them. A tanh by exp overflows on `shifted`
    axes:
      batch, kv_heads, group, q_len, kv_len, size, dtype: [[2, 2, 2, 90, 70, 64, float16], [1, 1, 2, 3, 1100, 128, bfloat16], [1, 8, 16, 2, 9, 64, bfloat16], [1, 8, 16, 2, 9, 64, float16]]
      causal, window, window_right, option, q.values:
        [[false, 40, 25, null, normal], [false, null, 0, null, normal], [true, null, null, softcap, normal], [false, null, null, softcap, shifted],
         [true, null, null, sinks, normal], [true, null, null, alibi, normal], [false, null, null, alibi, normal]]
    may_reject: *one_sided
  pairs:  # each two options together. Kernels shift ALiBi's bias by a constant, which only the lse would show
    axes:
      {"batch, kv_heads, group, q_len, kv_len, size, dtype": [[1, 2, 2, 70, 90, 64, bfloat16]], causal: [false, true], window: [null, 40],
       window_right: [null, 5], sharpness: [1, 0.5], return_lse: [false, true], v_size: [64, 128], softcap: [null, 2.5], option: [null, sinks, alibi]}
    where: (window != null) + (window_right != null) + (sharpness != 1) + return_lse + (v_size != size) + (softcap != null) + (option != null) == 2
      and not (causal and window_right) and not (return_lse and option == 'alibi')
    may_reject: {match: "."}
  value_sizes:  # as in DeepSeek-V3's prefill, and larger than the key's
    axes: {"v_size, size": [[128, 192], [128, 64]], "batch, kv_heads, group, q_len, causal, dtype": [[1, 2, 1, 70, true, bfloat16]]}
    may_reject: {match: ".", when: v_size != size}
  large:  # Llama 3 8B, and Mistral 7B on one of eight devices
    large: true
    axes:
      q_len, kv_heads, window: [[2048, 8, null], [8192, 1, 4096]]
      batch, group, size, causal, dtype: [[1, 4, 128, true, bfloat16]]

inputs:
  q: {shape: [batch, kv_heads * group, q_len, size], dtype: dtype, grad: true}
  k: {shape: [batch, kv_heads, kv_len, size], dtype: dtype, grad: true}
  v: {shape: [batch, kv_heads, kv_len, v_size], dtype: dtype, grad: true}
  sinks: {shape: [kv_heads * group], dtype: dtype, fill: {normal: [3, 3]}, when: option == 'sinks', constant: true, grad: true}
  alibi_slopes: {shape: [kv_heads * group], dtype: float32, fill: {uniform: [0, 0.2]}, when: option == 'alibi', constant: true}
outputs:
  y: {shape: [batch, kv_heads * group, q_len, v_size], dtype: dtype}
  lse: {shape: [batch, kv_heads * group, q_len], dtype: float32, when: return_lse, grad: false, ignore: "[..., :_blind]"}
