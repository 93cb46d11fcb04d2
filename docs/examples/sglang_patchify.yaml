version: 1
summary: sglang's normalize and patchify.
extends: normalize_patchify

implementations:
  triton:
    call: sglang.kernels.ops.mm.process.image:normalize_and_patchify
    requires: [sglang]
