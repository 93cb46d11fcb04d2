version: 1
extends: paged_prefill
implementations:
  triton: {call: attention.py:prefill, requires: [vllm]}
