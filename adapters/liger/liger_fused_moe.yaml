version: 1
extends: fused_moe
inputs:  # it is for training
  hidden_states: {grad: true}
  w1: {grad: true}
  w2: {grad: true}
  topk_weights: {grad: true}
implementations:
  triton: &liger
    call: experts.py:fused_moe
    requires: [liger_kernel]
    deterministic_backward: false
    where: not _fp8 and hidden in [64, 136] and intermediate in [64, 264]  # it builds and tunes seven kernels for each pair
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
  forward: {<<: *liger, forward_only: true}
