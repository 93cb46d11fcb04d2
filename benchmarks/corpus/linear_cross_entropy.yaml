suite: standard
implementation: plain

faults:
  no weight gradient if x is frozen:
    spec: plain_linear_cross_entropy
    kind: frozen input
    fails: grad
    edits: {linear_cross_entropy.py: {"dw += gradient.T @ x[chunk].float()": "dw += gradient.T @ x[chunk].float() * context.needs_input_grad[0]"}}
  the mean counts ignored rows:
    spec: plain_linear_cross_entropy
    kind: wrong divisor
    edits: {linear_cross_entropy.py: {"counts.sum().clamp(min=1)": "max(len(x), 1)"}}
  every row takes its chunk's first upstream gradient:
    spec: plain_linear_cross_entropy
    kind: upstream gradient ignored
    edits: {linear_cross_entropy.py: {"upstream[chunk, None]": "upstream[chunk.start]"}}
  the weight gradient rounded after each of many chunks:
    spec: plain_linear_cross_entropy
    kind: narrow accumulator
    edits: {linear_cross_entropy.py: {"_CHUNKS = 8": "_CHUNKS = 64", "            db +=": "            dw = dw.to(x.dtype).float()\n            db +="}}

right: {}
