# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: The module DCNv4Strip in fp16, through forward and forward_int8.
oracle: ../oracles/dcnv4_strip.py:reference

implementations:
  cuda:
    call: ../kernels/cuda/dcnv4_strip.py:both_forms
    device: cuda
    emulate: batch * height * width < 2**20
    inputs:
      module: {from: ../kernels/cuda/dcnv4_strip.py:build}

params:
  shape: [height, width]
  with_float: true
  fixed_scales: null
  misalignment: 0
  view: null
  _pitch: round_up(3 * group * k, 8)
  _strides: "[height * width * channels, 1, height * width] if view == 'transposed' else null"

domain:
  axes:
    batch: {range: [0, 65537]}
    height: {range: [1, 1024]}
    width: {range: [1, 1024]}
    channels: {range: [1, 512]}
    group: {range: [1, 16]}
    k: {range: [1, 9], step: 2}
    orientation: [h, v]
  where: channels % group == 0

grids:
  basic:
    axes:
      batch, height, width, channels, k, orientation, group: [[2, 64, 64, 192, 9, h, 12]]

  ragged:
    axes:
      batch, height, width, channels, k, group:
        - [2, 7, 7, 64, 9, 4]
        - [1, 5, 12, 48, 3, 3]
        - [2, 9, 4, 30, 5, 6]
      orientation: [h, v]

  empty:
    axes:
      batch, height, width, channels, k, orientation, group: [[0, 4, 4, 32, 3, h, 2]]

  unaligned:
    axes:
      batch, height, width, channels, k, orientation, group: [[2, 6, 5, 32, 3, v, 2]]
      misalignment: [1, 4]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      batch, height, width, channels, k, orientation, group, view: [[2, 6, 5, 32, 3, h, 2, transposed]]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      batch, height, width, channels, k, orientation, group: [[65537, 1, 1, 16, 3, h, 1]]

  large:
    large: true
    axes:
      batch, height, width, channels, k, orientation, group: [[2304, 64, 64, 240, 1, h, 1]]
      with_float: [false]

inputs:
  real_value: {shape: [batch, height * width, channels], dtype: float16, fill: {normal: [0, 1.5]}}
  weight: {shape: [_pitch, channels], dtype: float16, fill: {normal: [0, 0.02]}}
  bias: {shape: [_pitch], dtype: float16, fill: {normal: [0, 0.02]}}
  value_scale: {from: ../oracles/dcnv4_int8.py:value_scale}
  x_int8: {from: ../oracles/dcnv4_int8.py:value, offset: misalignment, strides: _strides}
  x: {from: ../oracles/dcnv4_strip.py:dequantized, offset: misalignment, strides: _strides, when: with_float}
  output_scale: {from: ../oracles/dcnv4_strip.py:output_scale}

outputs:
  # The bound allows the layer its worst case on every offset at once, so the norm is the tighter rule.
  y:
    shape: [batch, height * width, channels]
    dtype: float16
    when: with_float
    tolerance: {bound: true, relative_l2: 2e-3}
  # The layer's rounding moves a few elements in a hundred by one. Truncation moves half of them.
  y_int8:
    shape: [batch, height * width, channels]
    dtype: int8
    tolerance: {lsb: 1, exact_fraction: 0.8 if batch * height * width * channels >= 2000 else null}
  gap: {from: ../oracles/dcnv4_strip.py:gap, when: with_float, tolerance: {lsb: 1}}
