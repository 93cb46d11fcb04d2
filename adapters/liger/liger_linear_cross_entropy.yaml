version: 1
extends: linear_cross_entropy
implementations:
  every_check: &liger  # these few cases show its faults in `grad`, which would fail all the others too
    call: linear_loss.py:linear_cross_entropy
    requires: [liger_kernel]
    precision: {steps: dtype}  # it stores each chunk's part of the weight's gradient in 16 bits
    where: rows == 133 and ignored == 0
    skip_checks: &waits {graph: &cause it waits for the device, stream: *cause, overlap: *cause}
  triton:
    <<: *liger
    where: min(rows, vocab // hidden) <= 64  # the number of chunks, each of which takes several launches
    skip_checks: {<<: *waits, grad: see `every_check`}
