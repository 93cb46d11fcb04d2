version: 1
extends: paged_prefill
implementations:
  triton:
    call: attention.py:prefill
    requires: [vllm]
    where: causal or (window == null and option != 'alibi')  # else its window has two sides, and its ALiBi a sign
    params: {padded_table: true}  # as a server's is, until a sequence nears the model's limit. Without, many cases fault the device
