version: 1
extends: kv_cache_write
implementations:
  cuda:
    call: cache_append.py:kv_cache_write
    requires: [flashinfer]
    where: padding == 'none' and kv_cache_dtype == 'auto' and size in [64, 128, 256]  # it has no padding and no scales
