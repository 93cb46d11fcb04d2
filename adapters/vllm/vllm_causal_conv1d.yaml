version: 1
extends: causal_conv1d
params: {left_aligned: true}
implementations:
  prefill:
    call: mamba.py:prefill
    requires: [vllm]
    precision: &products {steps: dtype}  # it rounds each product
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
  update: {call: mamba.py:update, requires: [vllm], precision: *products, where: update}
