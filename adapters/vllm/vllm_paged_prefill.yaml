version: 1
extends: paged_prefill
implementations:
  triton:
    call: attention.py:prefill
    requires: [vllm]
    params: {padded_table: true}  # as a server's is, until a sequence nears the model's limit. Without, many cases fault the device
