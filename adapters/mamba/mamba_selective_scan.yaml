version: 1
extends: selective_scan
implementations:
  triton: &mamba
    call: calls.py:chunk_scan
    requires: [mamba_ssm]
    params: {chunk_size: 256}
    where: not packed
    deterministic_backward: false
  packed: {<<: *mamba, where: packed and not continued and split != 'some_empty', forward_only: true}
