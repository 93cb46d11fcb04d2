version: 1
extends: selective_scan
implementations:
  triton:
    call: mamba.py:chunk_scan
    requires: [vllm]
    params: {chunk_size: 256}
    where: packed and split != 'some_empty' and dtype != float32  # it multiplies those in TF32
    forward_only: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
