version: 1
extends: kv_cache_write
implementations:
  triton:
    call: calls.py:kv_cache_write
    requires: [conch]
    min_capability: 8.9
    where: kv_cache_dtype != 'fp8_e5m2'
