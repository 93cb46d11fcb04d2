version: 1
extends: causal_conv1d
implementations:
  cuda:
    call: sequences.py:causal_conv1d
    requires: [flashinfer]
    min_capability: 10.0
    max_capability: 10.3
    params: {left_aligned: true}
    where: width == 4 and dtype == bfloat16
