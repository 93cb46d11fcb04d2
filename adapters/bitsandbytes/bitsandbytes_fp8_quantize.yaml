version: 1
extends: fp8_quantize
implementations:
  cuda: &int8
    call: calls.py:quantize
    requires: [bitsandbytes]
    where: scaling == 'token' and fusion == 'none' and quant_dtype == int8 and dtype == float16
  cpu:
    <<: *int8
    device: cpu
    where: scaling == 'token' and fusion == 'none' and quant_dtype == int8 and dtype == float16 and rows * n < 2**18
