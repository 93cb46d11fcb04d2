version: 1
extends: fp8_quantize
implementations:
  plain: {call: ../kernels/quantized.py:fp8_quantize, emulate: true}
