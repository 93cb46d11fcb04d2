version: 1
extends: attention
implementations:
  flash:
    call: attention.py:flash
    deterministic_backward: false
  efficient:
    call: attention.py:sdpa
    params: {backend: "'EFFICIENT'", shift: 0}  # `is_causal` lines up the first query and the first key
    where: group == 1 and v_size > 0  # naming `v_size` asks for values of another size
    deterministic_backward: false
  cudnn:
    call: attention.py:sdpa
    params: {backend: "'CUDNN'", shift: 0}
    where: kv_len > 1 and size <= 128 and v_size > 0
    deterministic_backward: false
  flex:  # it compiles for each case
    call: attention.py:flex
    where: q_len == 150 and kv_len == 70 and causal and (return_lse or window != null)
  flex_options:
    call: attention.py:flex
    where: v_size > size or (q_len == 90 and kv_len == 70 and (option != null or window_right != null))
  cpu:
    call: attention.py:masked
    device: cpu
    where: batch * kv_heads * group * (q_len + size) * (kv_len + size) < 2**18
    precision: {steps: dtype}
