version: 1
extends: fp8_quantize
implementations:
  fp8:
    call: calls.py:quantize
    requires: [conch]
    min_capability: 8.9
    where: scaling == 'static' and fusion == 'none' and quant_dtype == float8_e4m3fn and n <= 16384
  int8:
    call: calls.py:quantize
    requires: [conch]
    where: scaling == 'static' and fusion == 'none' and quant_dtype == int8 and n <= 16384  # it unrolls its loop over n
