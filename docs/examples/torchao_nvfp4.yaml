version: 1
summary: torchao's NVFP4 quantizer, which is written in torch operators.
extends: nvfp4_quantize

implementations:
  cpu:
    call: torchao_adapter.py:quantize
    device: cpu
    requires: [torchao]
    params: {recipe: "'torchao'"}
    where: rows * columns < 2**28
  cuda:
    call: torchao_adapter.py:quantize
    requires: [torchao]
    params: {recipe: "'torchao_cuda'"}
