version: 1
summary: sglang's in-place RoPE for vision models.
extends: rope

implementations:
  cuda:
    call: sglang.kernels.ops.attention.vision_rope:apply_fused_qk_complex_rope_inplace
    requires: [sglang]
    kwargs: {prepared_rope: prepared}
    inputs:
      prepared: {from: "sglang.kernels.ops.attention.vision_rope:prepare_fused_qk_complex_rope_inplace"}
