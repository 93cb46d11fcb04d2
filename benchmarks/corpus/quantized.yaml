suite: standard
implementation: plain

faults:
  a group of zeros gives NaN:
    spec: plain_fp8_quantize
    kind: zero block
    edits: {quantized.py: {"greatest.clamp(min=1e-10)": "greatest"}}
  int8 truncated:
    spec: plain_fp8_quantize
    kind: truncation
    edits: {quantized.py: {"else q.round())": "else q)"}}
  a static scale does not saturate:
    spec: plain_fp8_quantize
    kind: saturation
    edits: {quantized.py: {".flatten(1).clamp(limits.min, limits.max)": ".flatten(1)"}}
  the greatest size misses a row's tail:
    spec: plain_fp8_quantize
    kind: tail dropped
    edits: {quantized.py: {"groups.abs().amax(2)": "groups[..., : group_size // 8 * 8 or 8].abs().amax(2)"}}

  a tile takes the scale of its first row:
    spec: plain_w4a16_gemm
    kind: wrong scale index
    edits: {quantized.py: {"groups = rows // group_size if": "groups = rows // 64 * 64 // group_size if"}}
  a zero point of 0 wraps round, as in checkpoints that store it less one:
    spec: plain_w4a16_gemm
    kind: zero point
    edits: {quantized.py: {"else zeros[groups])": "else (zeros[groups].int() - 1) % 16 + 1)"}}
  the parts of a split sum added in 16 bits:
    spec: plain_w4a16_gemm
    kind: narrow accumulator
    edits: {quantized.py: {"total += left.float() @ right.float()": "total = (total + left.float() @ right.float()).to(a.dtype).float()"}}

  padding written to the last slot:
    spec: plain_kv_cache_write
    kind: padding
    edits: {quantized.py: {"(slot_mapping >= 0)": "(slot_mapping >= -1)", "slot_mapping[tokens].long()": "slot_mapping[tokens].long() % key_cache.shape[:2].numel()"}}
  a page's offset held in 32 bits:
    spec: plain_kv_cache_write
    kind: 32-bit offset
    edits: {quantized.py: {"[offsets] = ": "[offsets.int()] = "}}
  values stored over the keys' scale:
    spec: plain_kv_cache_write
    kind: wrong scale index
    edits: {quantized.py: {"value, v_scale))": "value, k_scale))"}}

right: {}
