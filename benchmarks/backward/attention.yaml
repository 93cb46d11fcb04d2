version: 1
oracle: formulas.py:attention
implementations:
  flash:
    call: in_torch.py:sdpa
    params: {backend: "'FLASH'"}
    where: rows == keys or not causal
    skip_checks: {bounds: its forward pass writes past its log-sum-exp buffer}
    deterministic_backward: false
  efficient:
    call: in_torch.py:sdpa
    params: {backend: "'EFFICIENT'"}
    where: group == 1
    deterministic_backward: false
  cudnn:
    call: in_torch.py:sdpa
    params: {backend: "'CUDNN'"}
    where: keys > 1
    deterministic_backward: false
  flex:
    call: in_torch.py:flex
    where: rows == 300 and keys == 300
domain:
  axes:
    batch: [1, 2]
    heads: [1, 2]
    group: [1, 3]
    rows: {range: [1, 520]}
    keys: {range: [1, 520]}
    size: [64, 128]
    causal: [false, true]
    dtype: [bfloat16, float16]
  layouts: [dense]
grids:
  sweep: {generate: 80}
  square:
    axes:
      batch, heads, group, rows, keys, size: [[1, 2, 1, 300, 300, 64]]
      causal, dtype: [[true, bfloat16], [false, float16]]
      q.values, v.values: [[normal, normal], [outliers, normal], [normal, same_sign]]
inputs:
  q: {shape: [batch, heads * group, rows, size], dtype: dtype, grad: true}
  k: {shape: [batch, heads, keys, size], dtype: dtype, grad: true}
  v: {shape: [batch, heads, keys, size], dtype: dtype, grad: true}
outputs:
  y: {shape: [batch, heads * group, rows, size], dtype: dtype}
