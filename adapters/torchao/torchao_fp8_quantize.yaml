version: 1
extends: fp8_quantize
implementations:
  training: &training
    call: float8.py:for_training
    requires: [torchao]
    where: scaling in ['tensor', 'token'] and quant_dtype != int8 and fusion == 'none'
  inference:
    call: float8.py:for_inference
    requires: [torchao]
    where: scaling != 'static' and not use_ue8m0 and quant_dtype != int8 and fusion == 'none' and rows > 0
    precision: {steps: dtype}  # it works out the scale in the input's dtype
  cpu:
    <<: *training
    device: cpu
    where: scaling in ['tensor', 'token'] and quant_dtype != int8 and fusion == 'none' and rows * n < 2**18
