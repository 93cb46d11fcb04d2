version: 1
summary: ModelOpt's NVFP4 quantizer, which is written in torch operators.
extends: nvfp4_quantize
# With kernelgate installed from a wheel, write kernelgate.bundled.oracles.nvfp4_cuda:quantize
oracle: ../../oracles/nvfp4_cuda.py:quantize

implementations:
  cpu:
    call: modelopt_adapter.py:quantize
    device: cpu
    requires: [modelopt]
    params: {recipe: "'modelopt'"}
    where: rows * columns < 2**28
  cuda:
    call: modelopt_adapter.py:quantize
    requires: [modelopt]
    params: {recipe: "'modelopt_cuda'"}
    skip_checks: {graph: "it indexes with a Python list, which copies from the host"}
