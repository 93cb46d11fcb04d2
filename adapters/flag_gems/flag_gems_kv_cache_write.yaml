version: 1
extends: kv_cache_write
implementations:
  triton: &gems
    call: flag_gems:reshape_and_cache_flash
    requires: [flag_gems]
    where: kv_cache_dtype == 'auto' and heads <= 16  # it compiles for each product of heads and size
  fp8: {<<: *gems, min_capability: 8.9, where: "[heads, size, kv_cache_dtype] == [8, 128, 'fp8_e4m3']"}  # it takes scales, and does not use them
