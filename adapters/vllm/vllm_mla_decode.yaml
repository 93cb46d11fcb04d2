version: 1
extends: mla_decode
implementations:
  triton: {call: attention.py:mla, requires: [vllm]}
