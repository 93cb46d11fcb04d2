version: 1
extends: varlen_attention
implementations:
  flash:
    call: attention.py:flash_varlen
    deterministic_backward: false
