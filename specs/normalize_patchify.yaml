# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Pad an image with zeros, normalize it, and cut it into patches.
oracle: ../oracles/patchify.py:reference

implementations:
  cuda: {call: ../kernels/cuda/patchify.py:normalize_and_patchify, device: cuda, emulate: _size < 2**24}
  triton:
    call: ../kernels/triton/patchify.py:normalize_and_patchify
    device: cuda
    requires: [triton]
    emulate: _size < 2**24

params:
  batch: 3
  channels: 3
  statistics: "'clip'"
  means: "[0.5] if statistics == 'half' else [0.481, 0.457, 0.408]"
  stds: "[0.5] if statistics == 'half' else [0.268, 0.261, 0.275]"
  darkest: 0
  brightest: 255
  offset: 0
  view: null
  _size: batch * channels * padded_height * padded_width

domain:
  axes:
    batch: {range: [0, 65537]}
    channels: {range: [1, 65537]}
    height: {range: [1, 131073]}
    width: {range: [1, 131073]}
    padded_height: {range: [1, 131074]}
    padded_width: {range: [1, 131074]}
    patch_size: [2, 1, 3, 8, 14, 16, 32]
    statistics: [clip, half, random]
    darkest, brightest: [[0, 255], [128, 128], [-128, 127]]
  where: >-
    padded_height % patch_size == 0 and padded_width % patch_size == 0 and
    height <= padded_height and width <= padded_width

grids:
  basic:
    axes:
      height, width, padded_height, padded_width, patch_size, statistics:
        - [32, 24, 32, 24, 8, half]
        - [30, 22, 32, 24, 8, half]
        - [30, 22, 32, 24, 8, clip]
        - [64, 64, 64, 64, 16, clip]

  # Whole patches of padding. The rule `fma` holds each pad cell to the bias exactly.
  flat:
    axes:
      batch, height, width, padded_height, padded_width, patch_size: [[1, 8, 8, 16, 16, 8]]
      darkest, brightest: [[128, 128], [0, 0], [255, 255]]

  ragged:
    axes:
      height, width, padded_height, padded_width, patch_size:
        - [1, 1, 1, 1, 1]
        - [1, 1, 16, 16, 16]
        - [7, 5, 9, 6, 3]
        - [28, 42, 28, 42, 14]
        - [27, 41, 28, 56, 14]
        - [33, 47, 64, 48, 16]
        - [31, 130, 32, 160, 32]
      channels: [1, 3, 4]

  # A scale and a bias that differ from draw to draw, so that a kernel which keeps old ones shows.
  drawn:
    axes:
      height, width, padded_height, padded_width, patch_size, statistics: [[30, 22, 32, 24, 8, random]]

  empty:
    axes:
      batch, height, width, padded_height, padded_width, patch_size:
        - [0, 8, 8, 8, 8, 8]

  unaligned:
    axes:
      height, width, padded_height, padded_width, patch_size: [[32, 32, 32, 32, 16], [27, 41, 28, 42, 14]]
      offset: [1, 2, 3]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      height, width, padded_height, padded_width, patch_size: [[30, 22, 32, 24, 8]]
      view: [cropped, channels_last]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  long_axis:
    axes:
      batch, channels, height, width, padded_height, padded_width, patch_size:
        - [65537, 1, 2, 1, 2, 2, 2]
        - [1, 65537, 1, 2, 2, 2, 2]
        - [1, 1, 131073, 2, 131074, 2, 2]
        - [1, 1, 2, 131073, 2, 131074, 2]

  large:
    large: true
    axes:
      batch, height, width, padded_height, padded_width, patch_size: [[687, 1022, 1022, 1024, 1024, 16]]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      batch, height, width, padded_height, padded_width, patch_size: [[32, 1022, 1022, 1024, 1024, 16]]

inputs:
  image:
    shape: [batch, channels, height, width]
    dtype: float32
    fill: {uniform: [darkest, brightest + 1]}
    offset: offset
    strides: >-
      [channels * height * (width + 3), height * (width + 3), width + 3, 1] if view == 'cropped' else
      [channels * height * width, 1, width * channels, channels] if view == 'channels_last' else null
  _whole: {from: ../oracles/patchify.py:make_whole}
  spread: {shape: [2, channels], dtype: float64, fill: {uniform: [1, 1.5]}, when: statistics == 'random'}
  image_scale: {from: ../oracles/patchify.py:scale_of, offset: offset}
  image_bias: {from: ../oracles/patchify.py:bias_of, offset: offset}
  unfolded: {from: ../oracles/patchify.py:step_by_step, when: _size < 2**24}

outputs:
  patches:
    shape: [batch, (padded_height // patch_size) * (padded_width // patch_size), channels, patch_size, patch_size]
    dtype: float32
    tolerance: fma
  near_unfolded:
    from: ../oracles/patchify.py:same
    against: unfolded
    when: _size < 2**24
    tolerance: {atol: 1e-5}
