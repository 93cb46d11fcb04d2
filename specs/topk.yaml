# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: The k greatest values of each long row and their indices, as for a vocabulary or for sparse attention.
oracle: ../oracles/topk.py:topk

params: {k: "min(top, n)", sorted: false, index_dtype: int64}
features: {sorted: sorted}

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [1, 1048579]}
    top: [1, 7, 64, 2048]
    sorted: [false, true]
    dtype: [float32, bfloat16, float16]
  where: rows * n < 2**23
  may_reject: {match: ".", when: dtype != float32 or k > 64}

grids:
  sweep: {generate: auto, where: rows * n < 2**22}
  crowded:  # most of a row shares the leading bits of the k-th value, which fills a radix pass's buffer
    axes:
      rows, n, top: [[3, 163840, 2048], [2, 20011, 64]]
      x.values: [clustered, shifted, tied, tiny]
      dtype: [float32, bfloat16]
  ordered:  # all the winners lie in one block
    axes: {"rows, n, top": [[2, 131072, 2048], [3, 20011, 64]], x.values: [ascending], dtype: [float32, bfloat16]}
  masks:  # in some rows fewer than k values are finite; and values below any finite number that may stand for -inf
    axes:
      rows, n, top, dtype: [[9, 4099, 2048, float32], [9, 200, 64, float32], [9, 20011, 64, bfloat16]]
      x.values: [partly_masked, low]
  models:  # the vocabularies of GPT-2, Llama 3 and Gemma 2, and DeepSeek-V3.2's indexer on both sides of its k
    axes:
      rows, n, top: [[4, 50257, 40], [2, 128256, 50], [1, 256000, 1000], [5, 2047, 2048], [5, 2049, 2048], [16, 65536, 2048]]
      dtype: [float32, bfloat16]

inputs:
  x: {shape: [rows, n], dtype: dtype}

outputs:
  values: {shape: [rows, k], dtype: dtype, tolerance: none}
  indices: {shape: [rows, k], dtype: index_dtype, tolerance: none}
  are_distinct: {from: ../oracles/topk.py:are_distinct, tolerance: exact}
  are_paired: {from: ../oracles/topk.py:are_paired, tolerance: exact}
  in_order: {from: ../oracles/topk.py:in_order, tolerance: exact}
