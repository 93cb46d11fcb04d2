version: 1
extends: attention
implementations:
  flash: {call: calls.py:flash, deterministic_backward: false}
