version: 1
oracle: released.py:attention
implementations:
  flash: {call: released.py:flash}
grids:
  typical:
    axes: {batch: [1], heads: [2], length: [1, 128, 1024], size: [64, 128], dtype: [bfloat16]}
inputs:
  q: {shape: [batch, heads, length, size], dtype: dtype}
  k: {shape: [batch, heads, length, size], dtype: dtype}
  v: {shape: [batch, heads, length, size], dtype: dtype}
outputs:
  y: {shape: [batch, heads, length, size], dtype: dtype, tolerance: auto}
