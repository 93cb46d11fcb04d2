version: 1
summary: Small cases of three operations, each judged by `ulp` and by `auto`.
oracle: auto.py:reference

implementations:
  cuda: {call: auto.py:kernel}
  cpu: {call: auto.py:kernel, device: cpu}

grids:
  small:
    axes:
      operation: [matmul, rms_norm, attention]
      _draw: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]
      rule: [ulp, auto]

inputs:
  x: {shape: [1, 2, 16, 64], dtype: bfloat16}
  w: {shape: [1, 2, 64, 64], dtype: bfloat16}

outputs:
  y:
    shape: [1, 2, 16, 64]
    dtype: bfloat16
    tolerance: {auto: rule == 'auto', ulp: 1 if rule == 'ulp' else null, atol: 0.02 if rule == 'ulp' else null}
