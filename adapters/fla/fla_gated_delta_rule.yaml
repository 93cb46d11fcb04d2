version: 1
extends: gated_delta_rule
implementations:
  chunk:
    call: fla.ops.gated_delta_rule:chunk_gated_delta_rule
    requires: [fla]
    where: &narrow dtype != float32  # it multiplies those in TF32
    may_reject: {match: on Hopper GPUs produces incorrect results}  # its backward pass, with Triton 3.4 to 3.7.0
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
  chunk_forward:
    call: fla.ops.gated_delta_rule:chunk_gated_delta_rule
    requires: [fla]
    where: *narrow
    kwargs: {use_graph: true}
    forward_only: true
  recurrent:
    call: fla.ops.gated_delta_rule:fused_recurrent_gated_delta_rule
    requires: [fla]
    forward_only: true
