# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Draw a token from each row's softmax, cut to the k likeliest and then to the fewest that hold p of the rest.
oracle: ../oracles/sampling.py:chances

params: {top: null, k: "vocab if top == null else min(top, vocab)", p: 1.0, seed: 1234,
  joint: false}  # if true, p is a share of the whole row, and a token must pass both cuts
features: {k: k < vocab, p: p < 1}

domain:
  axes:
    rows: {range: [0, 65537]}
    vocab: {range: [1, 262147]}
    top: [null, 1, 3, 50, 1000]
    p: [1.0, 0.9, 0.3]
    dtype: [float32, bfloat16]
  where: rows * vocab < 2**23
  may_reject: {match: ".", when: dtype != float32}

grids:
  sweep: {generate: auto, where: rows * vocab < 2**20}
  many_draws:  # these show a bias of a few percent
    axes:
      rows, vocab, dtype: [[1024, 61, float32]]
      top, p: [[null, 1.0], [5, 1.0], [null, 0.8], [20, 0.8]]
      logits.values: [normal, tied]
  both_cuts:  # either binds in some rows, whether they are made in turn or jointly
    axes: {"rows, vocab, top, p, dtype": [[1024, 61, 12, 0.55, float32]], logits.values: [normal, tied]}
  masks:  # banned tokens, and logits below any finite number that may stand for -inf
    axes:
      rows, vocab, dtype: [[65, 1003, float32]]
      top, p: [[null, 1.0], [50, 1.0], [null, 0.9]]
      logits.values: [partly_masked, low]
  long:
    axes: {"rows, vocab, dtype": [[65537, 5, float32]]}
  vocabularies:  # of well-known models
    axes:
      vocab: [30522, 32000, 32064, 50257, 50304, 100352, 128256, 129280, 151936, 152064, 201088, 256000]
      rows, top, p, dtype: [[1, 50, 0.9, float32]]
  models:  # Llama 2, Llama 3 and Gemma 2, whose logits often tie in 16 bits; and a full batch
    axes:
      rows, vocab, top, p: [[32, 32000, 50, 1.0], [4, 128256, null, 0.9], [2, 256000, 64, 0.95], [130, 4099, null, 1.0]]
      dtype: [bfloat16, float32]

inputs:
  logits: {shape: [rows, vocab], dtype: dtype}

outputs:
  token: {shape: [rows], dtype: int64, tolerance: distribution}
