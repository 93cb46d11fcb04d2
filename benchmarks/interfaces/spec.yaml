version: 1
summary: A step for each element. The implementations differ in their kernel alone.
oracle: kernels.py:right

implementations:
  right: {call: kernels.py:right, emulate: true}
  wrong: {call: kernels.py:wrong_if_wide, emulate: true}

domain:
  axes: {rows: {range: [1, 64]}, n: {range: [1, 1024]}}

grids:
  small:
    axes: {rows: [1, 2, 3, 5, 8, 13, 21, 34], n: [101, 102, 103, 127, 128, 129, 130, 200, 255, 256]}
  large:
    axes: {rows: [2000], n: [2001]}

inputs:
  x: {shape: [rows, n], dtype: float32}
outputs:
  y: {shape: [rows, n], dtype: float32, tolerance: auto}
