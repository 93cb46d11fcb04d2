version: 1
summary: Released kernels, for `benchmarks.across_calls`.
oracle: libraries.py:reference

implementations:
  cublas: {call: libraries.py:kernel, params: {library: "'cublas'"}}
  cudnn: {call: libraries.py:kernel, params: {library: "'cudnn'"}}
  sdpa_flash: {call: libraries.py:kernel, params: {library: "'sdpa_flash'"}}
  sdpa_efficient: {call: libraries.py:kernel, params: {library: "'sdpa_efficient'"}}
  sdpa_cudnn: {call: libraries.py:kernel, params: {library: "'sdpa_cudnn'"}}
  inductor: {call: libraries.py:kernel, params: {library: "'inductor'"}}
  triton: {call: libraries.py:kernel, params: {library: "'triton'"}}

grids:
  shapes:
    axes:
      batch, rows: [[1, 16], [2, 128], [4, 1024]]

inputs:
  x: {shape: [batch, 8, rows, 64], dtype: bfloat16}
  w: {shape: [1, 8, 64, 64], dtype: bfloat16}

outputs:
  y: {shape: [batch, 8, rows, 64], dtype: bfloat16, tolerance: auto}
