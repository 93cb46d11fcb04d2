version: 1
extends: adamw
implementations:
  plain: {call: ../kernels/adamw.py:adamw, emulate: true}
