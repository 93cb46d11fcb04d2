version: 1
extends: causal_conv1d
implementations:
  plain:
    call: ../kernels/convolution.py:causal_conv1d
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
