version: 1
extends: attention
implementations:
  flash:
    call: attention.py:flash
    deterministic_backward: false
  efficient:
    call: attention.py:sdpa
    params: {backend: "'EFFICIENT'", shift: 0}  # `is_causal` lines up the first query and the first key
    where: group == 1
    deterministic_backward: false
  cudnn:
    call: attention.py:sdpa
    params: {backend: "'CUDNN'", shift: 0}
    where: kv_len > 1 and size <= 128
    deterministic_backward: false
  flex:  # it compiles for each case
    call: attention.py:flex
    where: q_len == 150 and kv_len == 70 and causal and (return_lse or window != null)
  cpu:
    call: attention.py:masked
    device: cpu
    where: batch * kv_heads * group * (q_len + size) * (kv_len + size) < 2**18
    precision: {steps: dtype}
