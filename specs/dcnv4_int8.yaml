# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Deformable convolution v4, forward, from int8 to int8.
oracle: ../oracles/dcnv4_int8.py:reference

implementations:
  cuda: {call: ../kernels/cuda/dcnv4.py:dcnv4_int8_forward, device: cuda, emulate: batch * height * width * _channels < 2**22}

params:
  batch: 2
  height: 16
  width: 16
  group: 4
  group_channels: 16
  kernel_h: 3
  kernel_w: 3
  pad_h: (kernel_h - 1) // 2
  pad_w: (kernel_w - 1) // 2
  offset_scale: 1.0
  offsets: normal
  headroom: 1.0
  fixed_scales: null  # of the value and the output; by default each is its amax / 127
  padding: nan
  misalignment: 0
  view: null
  points: kernel_h * kernel_w
  _out_h: height + 2 * pad_h - kernel_h + 1
  _out_w: width + 2 * pad_w - kernel_w + 1
  _channels: group * group_channels
  _pitch: round_up(3 * group * points, 8)
  _value_strides: >-
    [height * width * _channels, width, 1, height * width] if view == 'transposed' else
    [height * width * (_channels + 3), width * (_channels + 3), _channels + 3, 1] if view == 'sliced' else null
  _offset_strides: "[2 * _out_h * _out_w * _pitch, _out_w * _pitch, _pitch, 1] if view == 'offsets' else null"

domain:
  axes:
    batch: {range: [0, 65537]}
    height: {range: [1, 65537]}
    width: {range: [1, 65537]}
    group: {range: [1, 32]}
    group_channels: {range: [1, 256]}
    kernel_h, kernel_w: [[3, 3], [1, 9], [9, 1], [1, 1], [5, 3], [2, 4]]
    offset_scale: [1.0, 0.5, 1.3]
    padding: [.nan, 30000]
    offsets, headroom, fixed_scales:
      - [normal, 1.0, null]
      - [normal, 0.25, null]
      - [normal, 0.001, null]
      - [far, 1.0, null]
      - [wild, 1.0, null]
      - [halves, 1.0, [0.03125, 0.03125]]
  where: _out_h > 0 and _out_w > 0 and (fixed_scales is null or offset_scale == 1.0)

grids:
  basic:
    axes:
      group, kernel_h, kernel_w, offset_scale:
        - [4, 3, 3, 1.0]
        - [4, 1, 9, 1.0]
        - [4, 9, 1, 1.0]
        - [12, 1, 9, 1.0]
        - [12, 1, 9, 0.5]
      padding: [30000, .nan]

  ragged:
    axes:
      batch, height, width, group, group_channels:
        - [8, 7, 7, 4, 16]
        - [3, 5, 11, 3, 8]
        - [1, 1, 1, 1, 16]
        - [2, 9, 4, 2, 48]
        - [2, 6, 5, 3, 5]

  windows:
    axes:
      height, width: [[13, 10]]
      kernel_h, kernel_w, pad_h, pad_w: [[3, 3, 0, 2], [5, 3, 1, 0], [2, 4, 1, 1]]
      offset_scale: [1.3]

  empty:
    axes:
      batch: [0]

  unaligned:
    axes:
      height, width: [[6, 5]]
      misalignment: [1, 4, 8]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      height, width: [[8, 8]]
      view: [sliced, transposed, offsets]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      batch, height, width: [[65537, 1, 1], [1, 65537, 1], [1, 1, 65537]]
      group, group_channels, offsets: [[1, 8, halves]]

  values:
    axes:
      offsets, headroom: [[normal, 0.25], [normal, 0.02], [far, 1.0], [wild, 1.0]]

  # Every step is exact in fp32 here, so ties must go to even. The first scale also reaches -128.
  ties:
    axes:
      offsets: [halves]
      fixed_scales: [[0.03125, 0.03125], [0.0625, 0.125]]

  large:
    large: true
    axes:
      batch, height, width, group, group_channels, kernel_h, kernel_w: [[2304, 64, 64, 1, 240, 1, 1]]
      fixed_scales: [[0.07, 0.11]]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      batch, height, width, group, kernel_h, kernel_w: [[8, 64, 64, 12, 1, 9], [176, 64, 64, 12, 1, 9]]

inputs:
  real_value: {shape: [batch, height, width, group * group_channels], dtype: float16, fill: {normal: [0, 2]}}
  noise:
    shape: [batch, _out_h, _out_w, _pitch]
    dtype: float16
    fill: {normal: [0, 0.7]}
  value_scale: {from: ../oracles/dcnv4_int8.py:value_scale}
  value: {from: ../oracles/dcnv4_int8.py:value, offset: misalignment, strides: _value_strides}
  offset_mask:
    from: ../oracles/dcnv4_data.py:offset_mask
    ignore: "[..., 3 * group * points:]"
    poison: padding
    offset: misalignment
    strides: _offset_strides
  output_scale: {from: ../oracles/dcnv4_int8.py:output_scale}

outputs:
  output:
    shape: [batch, _out_h, _out_w, group * group_channels]
    dtype: int8
    tolerance:
      bound: true
      lsb: 1
      # In a small output, a right kernel's few near-ties could pass 1%.
      exact_fraction: 0.99 if batch * _out_h * _out_w * group * group_channels >= 2000 else null
      exact: offsets == 'halves' and fixed_scales is not null
