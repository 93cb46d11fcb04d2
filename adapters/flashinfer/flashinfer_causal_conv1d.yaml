version: 1
extends: causal_conv1d
implementations:
  cuda:
    call: sequences.py:causal_conv1d
    requires: [flashinfer]
    params: {left_aligned: true}
    where: width == 4 and dtype == bfloat16
