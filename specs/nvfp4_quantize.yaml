# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: BF16 to NVFP4, in blocks of 16 with an E4M3 scale each.
oracle: ../oracles/nvfp4.py:quantize

implementations:
  cuda: {call: ../kernels/cuda/nvfp4.py:quantize, device: cuda, emulate: rows * columns < 2**24}
  cute: {call: ../kernels/cute/nvfp4.py:quantize, device: cuda, requires: [cutlass]}

params:
  recipe: "'ours'"  # or torchao, torchao_cuda, modelopt, transformer_engine
  global_scale: 1.0
  swizzled: false
  data: normal
  pattern: null
  offset: 0
  view: null
  # For zeros with no global scale, other recipes need only finite scales that decode to zeros.
  _unjudged_rows: rows + 128 if data == zeros and global_scale is null and recipe != 'ours' else 0
  # A right kernel's cosine is high only while the block scales are in E4M3's range.
  _in_range: data == normal and pattern is null and (global_scale is null or 0.002 < global_scale < 8)

domain:
  axes:
    rows: {range: [0, 131073]}
    columns: {range: [0, 1048592], step: 16}
    swizzled: [false, true]
    global_scale: [1.0, null, 0.37, 0.0078125, 3.0]
    data, pattern, noise.values:
      - [normal, null, normal]
      - [zeros, null, normal]
      - [edges, null, normal]
      - [normal, null, large]
      - [normal, null, tiny]
      - [normal, zero_blocks, normal]
      - [normal, sweep, normal]
      - [normal, ties, normal]
      - [normal, scale_ties, normal]
      - [normal, infinite, normal]
      - [normal, outlier, normal]
  where: (pattern != 'infinite' or global_scale is not null) and (pattern is null or rows * columns > 0)

grids:
  shapes:
    axes:
      rows: [1, 128]
      columns: [16, 512, 528]
      data: [normal, zeros, edges]

  # Several 128 x 4 tiles of scales, with padding on either axis, on both and on neither.
  layouts:
    axes:
      rows, columns: [[1, 16], [3, 48], [128, 512], [129, 64], [256, 80], [300, 1040]]
      swizzled: [false, true]
      global_scale: [0.37, null]

  empty:
    axes:
      rows, columns: [[0, 64], [5, 0]]
      swizzled: [false, true]
      global_scale: [1.0, null]

  unaligned:
    axes:
      rows, columns: [[3, 48], [128, 512]]
      offset: [1, 2, 4]
      global_scale: [1.0, null]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      rows, columns: [[5, 48]]
      view: [sliced, transposed]
      global_scale: [1.0, null]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      rows, columns: [[65537, 16], [1, 1048592]]
      swizzled: [false, true]

  patterns:
    axes:
      rows, columns: [[48, 528]]
      pattern: [zero_blocks, sweep, ties, scale_ties, infinite, outlier]
      global_scale: [1.0, 0.0078125, 0.37, 3.0, null]
    where: pattern != 'infinite' or global_scale is not null

  all_zero:
    axes:
      rows, columns: [[4, 32]]
      data: [zeros]
      global_scale: [0.37, null]
      swizzled: [false, true]

  large:
    large: true
    axes:
      rows, columns, swizzled, global_scale: [[65541, 32784, true, null]]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      rows, columns: [[32768, 8192]]
      swizzled: [false, true]

inputs:
  noise: {shape: [rows, columns], dtype: bfloat16, fill: data}
  x:
    shape: [rows, columns]
    dtype: bfloat16
    from: ../oracles/nvfp4_data.py:with_pattern
    offset: offset
    strides: "[columns + 3, 1] if view == 'sliced' else [1, rows] if view == 'transposed' else null"

outputs:
  codes: {shape: [rows, columns // 2], dtype: uint8, ignore: "[:_unjudged_rows]", tolerance: exact}
  scales:
    shape: "[round_up(rows, 128), round_up(columns // 16, 4)] if swizzled else [rows, columns // 16]"
    dtype: float8_e4m3fn
    ignore: "[:_unjudged_rows]"
    tolerance: exact
  # Cosine alone is blind: a kernel that takes the E2M1 grid for evenly spaced meets it.
  round_trip:
    from: ../oracles/nvfp4.py:dequantize
    against: x
    when: (_in_range or data == zeros) and rows * columns < 2**28
    tolerance: {cosine: 0.95}
