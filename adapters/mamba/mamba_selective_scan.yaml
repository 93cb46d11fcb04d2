version: 1
extends: selective_scan
implementations:
  triton: &mamba
    call: calls.py:chunk_scan
    requires: [mamba_ssm]
    params: {chunk_size: 256}
    where: not packed and dtype != float32  # it multiplies those in TF32
    deterministic_backward: false
  packed: {<<: *mamba, where: packed and not continued and split != 'some_empty' and dtype != float32, forward_only: true}
