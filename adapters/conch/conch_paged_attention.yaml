version: 1
extends: paged_attention
implementations:
  triton: {call: calls.py:decode, requires: [conch]}
