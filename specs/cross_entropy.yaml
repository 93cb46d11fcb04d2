# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: The cross-entropy of logits and class indices, with ignored rows and label smoothing.
oracle: ../oracles/cross_entropy.py:cross_entropy

params:
  ignored: 0  # the share of the rows whose target is `ignore_index`
  ignore_index: -100
  label_smoothing: 0.0
  reduction: "'mean'"
  loss_dtype: dtype
  _is_undefined: reduction == 'mean' and (ignored == 1 or rows == 0)  # then it is 0 or NaN, and its gradient is 0
features: {ignore_index: ignored > 0, label_smoothing: label_smoothing > 0, reduction: reduction != 'mean'}

domain:
  axes:
    rows: {range: [0, 65537]}
    vocab: {range: [2, 262147]}
    dtype: [bfloat16, float16, float32]
    ignored, ignore_index: [[0, -100], [0.4, -100], [0.4, 1], [1, -100]]
    label_smoothing, reduction: [[0.0, mean], [0.0, "none"], [0.1, mean], [0.1, "none"], [0.0, sum]]
  where: rows * vocab < 2**24
  values: [normal, shifted, large, tiny, clustered, tied, outliers, zero_rows]

grids:
  sweep: {generate: auto, where: rows * vocab <= 2049**2}
  plain:  # with banned classes, and with NaN and Inf
    axes:
      rows, vocab: [[37, 1003], [5, 40009]]
      logits.values, reduction: [[partly_masked, mean], [partly_masked, "none"], [nonfinite, mean], [nonfinite, "none"]]
      dtype: [bfloat16, float32]
  options:
    axes:
      rows, vocab, dtype: [[37, 1003, float32]]
      ignored: [0.4, 1]
      label_smoothing, reduction: [[0.0, mean], [0.1, mean], [0.1, "none"]]
  smoothing:  # over a vocabulary that a kernel loops through
    axes: {"rows, vocab, label_smoothing, reduction": [[3, 40009, 0.1, "none"]], dtype: [bfloat16, float16, float32]}
  vocabularies:  # of well-known models
    axes:
      vocab: [30522, 32000, 32064, 50257, 50304, 100352, 128256, 129280, 151936, 152064, 201088, 256000]
      rows, dtype: [[2, bfloat16]]
  models:  # GPT-2, Llama 3 and Gemma 2, and a batch of several chunks
    axes:
      rows, vocab, dtype: [[7, 50257, float16], [4, 128256, bfloat16], [3, 256000, bfloat16], [263, 4099, bfloat16]]
  large:
    large: true
    axes: {"rows, vocab, dtype, ignored": [[512, 256000, bfloat16, 0.4]]}

inputs:
  logits: {shape: [rows, vocab], dtype: dtype, grad: true}
  _shares: {shape: [2, rows], dtype: float32, fill: uniform, align: 16}
  target: {from: ../oracles/cross_entropy.py:target, shape: [rows], dtype: int64}

outputs:
  loss: {shape: "[rows] if reduction == 'none' else []", dtype: loss_dtype, tolerance: {auto: not _is_undefined, one_of: _is_undefined}}
