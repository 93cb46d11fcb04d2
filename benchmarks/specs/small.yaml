version: 1
summary: 20,000 small cases with one input.
oracle: probes.py:reference

implementations:
  cuda: {call: probes.py:double, emulate: true}

grids:
  many:
    axes:
      rows: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
      n: [1, 7, 16, 31, 32, 33, 64, 65, 96, 100]
      offset: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
      _draw: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

inputs:
  x: {shape: [rows, n], dtype: float32, offset: offset}

outputs:
  y: {shape: [rows, n], dtype: float32, tolerance: exact}
