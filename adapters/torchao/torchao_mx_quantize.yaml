version: 1
extends: mx_quantize
implementations:
  cuda: &cuda {call: calls.py:mx_quantize, requires: [torchao]}
  cpu: &cpu {call: calls.py:mx_quantize, requires: [torchao], device: cpu, where: rows * n < 2**18}
  cuda_rounded_up: {<<: *cuda, params: {round_scales_up: true}}
  cpu_rounded_up: {<<: *cpu, params: {round_scales_up: true}}
