version: 1
extends: paged_attention
implementations:
  triton:
    call: calls.py:decode
    requires: [conch]
    where: page_size == 16  # a page is one tile of `tl.dot`
    precision: {steps: dtype, sums: dtype}  # its running maximum, denominator and result are all in 16 bits
