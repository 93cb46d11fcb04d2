version: 1
summary: The cross-entropy of x @ weight.T + bias and class indices, which a kernel takes in chunks so as not to store the logits.
oracle: ../oracles/linear_cross_entropy.py:linear_cross_entropy

params:
  ignored: 0  # the share of the rows whose target is `ignore_index`
  ignore_index: -100
  label_smoothing: 0.0
  reduction: "'mean'"
  has_bias: false
  softcap: null  # if given, the logits become softcap * tanh(logits / softcap)
  loss_dtype: float32
  _is_undefined: reduction == 'mean' and (ignored == 1 or rows == 0)  # then it is 0 or NaN, and its gradients are 0
  _size: rows * vocab + (rows + vocab) * hidden
features: {bias: has_bias, ignore_index: ignored > 0, label_smoothing: label_smoothing > 0, reduction: reduction != 'mean'}
options: {softcap: softcap != null}

domain:
  axes:
    rows: {range: [0, 65537]}
    vocab: {range: [2, 262147]}
    hidden: {range: [16, 8192], step: 8}
    dtype: [bfloat16, float16, float32]
    ignored, has_bias, reduction: [[0, false, mean], [0.3, false, mean], [0, true, mean], [0.3, false, "none"]]
  where: _size < 2**23
  layouts: [dense, sliced, transposed, far, other_width]
  values: [normal, same_sign, tied, zero_rows]
  may_reject: {match: ".", when: dtype != bfloat16 or hidden % 16 != 0}

grids:
  sweep: {generate: auto}
  options:
    axes:
      rows, vocab, hidden, dtype: [[37, 1003, 64, float32], [133, 300, 64, bfloat16]]
      ignored, ignore_index: [[0, -100], [0.3, 1], [1, -100]]
      label_smoothing, reduction, softcap: [[0.0, mean, null], [0.0, sum, null], [0.1, mean, null], [0.1, "none", null], [0.0, mean, 3.0]]
  pairs:
    axes: {"rows, vocab, hidden, dtype": [[37, 300, 64, float32]], has_bias: [false, true], ignored: [0, 0.3],
      label_smoothing: [0.0, 0.1], reduction: [mean, sum, "none"], softcap: [null, 3.0]}
  data:  # logits whose exp overflows, and NaN
    axes: {"rows, vocab, hidden": [[37, 1003, 64]], x.values: [shifted, outliers, nonfinite], dtype: [bfloat16, float32]}
  unaligned:
    axes: {"rows, vocab, hidden, dtype": [[37, 1003, 64, bfloat16]], "x.layout, weight.layout": [[offset, dense], [dense, offset]]}
  vocabularies:  # of Llama 2, GPT-2, Llama 3, Qwen3 and Gemma 2
    axes: {vocab: [32000, 50257, 128256, 151936, 256000], "rows, hidden, dtype, ignored": [[5, 16, bfloat16, 0]]}
  chunks:  # many, of which some have no row that counts
    axes: {"rows, vocab, hidden, dtype": [[1031, 2053, 64, bfloat16]], ignored: [0, 0.3]}
  large:  # Llama 3.2 1B
    large: true
    axes: {"rows, vocab, hidden, dtype, ignored": [[512, 128256, 2048, bfloat16, 0.3]]}

inputs:
  x: {shape: [rows, hidden], dtype: dtype, grad: true}
  weight: {shape: [vocab, hidden], dtype: dtype, fill: {normal: [0, 2 * hidden**-0.5]}, grad: true, constant: true}
  bias: {shape: [vocab], dtype: dtype, fill: normal, when: has_bias, grad: true, constant: true}
  _shares: {shape: [2, rows], dtype: float32, fill: uniform, align: 16}
  target: {from: ../oracles/linear_cross_entropy.py:target, shape: [rows], dtype: int64}

outputs:
  loss: {shape: "[rows] if reduction == 'none' else []", dtype: loss_dtype, tolerance: {auto: not _is_undefined, one_of: _is_undefined}}
