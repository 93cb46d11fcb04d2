# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Deformable convolution v4, forward, on floats.
oracle: ../oracles/dcnv4.py:reference

implementations:
  cuda: {call: ../kernels/cuda/dcnv4.py:dcnv4_forward, device: cuda, emulate: batch * height * width * _channels < 2**22}

params:
  dtype: float16
  batch: 2
  height: 16
  width: 16
  group: 4
  group_channels: 16
  kernel_h: 3
  kernel_w: 3
  stride_h: 1
  stride_w: 1
  dilation_h: 1
  dilation_w: 1
  pad_h: dilation_h * (kernel_h - 1) // 2
  pad_w: dilation_w * (kernel_w - 1) // 2
  offset_scale: 1.0
  im2col_step: 256
  remove_center: 0
  offsets: normal
  value_std: 2
  nan_values: false
  misalignment: 0
  view: null
  points: kernel_h * kernel_w - remove_center
  _out_h: (height + 2 * pad_h - dilation_h * (kernel_h - 1) - 1) // stride_h + 1
  _out_w: (width + 2 * pad_w - dilation_w * (kernel_w - 1) - 1) // stride_w + 1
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
    stride_h, stride_w, dilation_h, dilation_w: [[1, 1, 1, 1], [2, 2, 1, 1], [1, 2, 2, 3], [3, 1, 1, 2]]
    dtype: [float16, float32, bfloat16]
    offset_scale: [1.0, 0.5, 1.3]
    remove_center: [0, 1]
    im2col_step: [256, 2]
    offsets, nan_values, noise.values:
      - [normal, false, normal]
      - [normal, false, tiny]
      - [far, false, normal]
      - [halves, false, normal]
      - [halves, true, normal]
      - [wild, false, normal]
      - [nan_weights, false, normal]
    value_std: [2, 1e-6, 11000]
  # With a NaN nearby, only exact coordinates leave no doubt which corners a point reads.
  where: >-
    _out_h > 0 and _out_w > 0 and points > 0 and
    (offset_scale != 1.3 or not (nan_values or offsets == 'nan_weights'))

grids:
  basic:
    axes:
      group, kernel_h, kernel_w, offset_scale:
        - [4, 3, 3, 1.0]
        - [4, 1, 9, 1.0]
        - [4, 9, 1, 1.0]
        - [12, 1, 9, 1.0]
        - [12, 1, 9, 0.5]
      dtype: [float32, float16, bfloat16]

  # Odd images in batches, so that a block of threads spans two images, and channels that fit no vector.
  ragged:
    axes:
      batch, height, width, group, group_channels:
        - [8, 7, 7, 4, 16]
        - [3, 5, 11, 3, 8]
        - [1, 1, 1, 1, 8]
        - [2, 9, 4, 2, 24]
        - [2, 6, 5, 3, 5]
      dtype: [float32, float16, bfloat16]

  windows:
    axes:
      height, width: [[13, 10]]
      kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w:
        - [3, 3, 2, 2, 1, 1, 1, 1]
        - [3, 3, 1, 2, 0, 2, 1, 1]
        - [3, 3, 1, 1, 2, 3, 2, 3]
        - [5, 3, 3, 1, 2, 0, 1, 2]
        - [2, 4, 1, 1, 1, 1, 1, 3]
      remove_center: [0, 1]
      offset_scale, dtype: [[1.0, float16], [1.3, float32]]

  empty:
    axes:
      batch: [0]
      dtype: [float32, float16]

  unaligned:
    axes:
      height, width: [[6, 5]]
      misalignment: [1, 2]
      dtype: [float32, float16, bfloat16]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      height, width: [[8, 8]]
      view: [sliced, transposed, offsets]
      dtype: [float16]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      batch, height, width: [[65537, 1, 1], [1, 65537, 1], [1, 1, 65537]]
      group, group_channels, offsets, im2col_step, dtype: [[1, 8, halves, 65537, float16]]

  # Points far outside, on borders, and nowhere; NaN that a point must read, or must skip; fp16 overflow.
  values:
    axes:
      height, width: [[7, 6]]
      offsets, nan_values, value_std:
        - [far, false, 2]
        - [halves, false, 2]
        - [halves, true, 2]
        - [wild, false, 2]
        - [nan_weights, false, 2]
        - [normal, false, 0]
        - [normal, false, 1e-6]
        - [normal, false, 11000]
      dtype: [float32, float16, bfloat16]

  # The value and the output pass 2^31 elements, and then the offsets do.
  large:
    large: true
    axes:
      batch, height, width, group, group_channels, kernel_h, kernel_w:
        - [2304, 64, 64, 1, 232, 1, 1]
        - [2304, 64, 64, 9, 1, 3, 3]
      dtype: [float16]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      batch, height, width, group, kernel_h, kernel_w: [[8, 64, 64, 12, 1, 9], [176, 64, 64, 12, 1, 9]]

inputs:
  value:
    shape: [batch, height, width, group * group_channels]
    dtype: dtype
    fill: {normal: [0, value_std]}
    offset: misalignment
    strides: _value_strides
  _nans: {from: ../oracles/dcnv4_data.py:add_nans, when: nan_values}
  noise:
    shape: [batch, _out_h, _out_w, _pitch]
    dtype: dtype
    fill: {normal: [0, 0.7]}
  offset_mask:
    from: ../oracles/dcnv4_data.py:offset_mask
    ignore: "[..., 3 * group * points:]"
    offset: misalignment
    strides: _offset_strides

outputs:
  output: {shape: [batch, _out_h, _out_w, group * group_channels], dtype: dtype, tolerance: bound}
