version: 1
extends: causal_conv1d
outputs:  # fla has no padding, and its state is as long as the filter
  y: {ignore: null}
  conv_states: {grad: false}
implementations:
  prefill:
    call: sequences.py:prefill
    requires: [fla]
    where: spare == 1 and not padded
    inputs: {x: {grad: true}, weight: {grad: true}, bias: {grad: true}}
    precision: {steps: dtype}  # its backward pass stores the values before the activation
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
  update:
    call: sequences.py:update
    requires: [fla]
    where: spare == 1 and not padded and update
