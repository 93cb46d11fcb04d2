# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: Affine quantization to int8 with every step in fp16, as Ascend's AscendQuant.
oracle: ../oracles/affine_quantize.py:reference

implementations:
  cuda:
    call: ../kernels/cuda/affine_quantize.py:quantize
    device: cuda
    emulate: size < 2**24
    where: not static_config
  ascend:
    call: ../kernels/ascend/affine_quantize.py:quantize
    device: npu
    requires: [asc]
    emulate: size < 2**24
    skip_checks:
      graph: pyasc launches on a stream of its own and waits for it

params:
  scale: 2.0
  offset: 0.9
  data: uniform
  misalignment: 0
  step: 1
  static_config: false  # Ascend only: QuantConfig(32, 0, 0, 512)

domain:
  axes:
    size: {range: [0, 2**32]}
    dtype: [float32, float16]
    data: [uniform, edges, every_half, half_midpoints]
    scale: [2.0, 1.0, 0.5, -37.3, 0.0021, 3000.0]
    offset: [0.9, 0.0, -0.5, 11.7, -100.0]
    misalignment, step: [[0, 1], [1, 1], [2, 1], [0, 2], [0, 3]]

grids:
  basic:
    axes:
      size: [32]
      dtype: [float32, float16]
      static_config: [false, true]

  # Around the 32-element granule, past a 192 KiB buffer, and over several cores.
  sizes:
    axes:
      size: [0, 1, 15, 31, 33, 96, 1000, 4097, 65537, 200003, 1048576]
      dtype: [float32, float16]
      static_config: [false, true]

  unaligned:
    axes:
      size: [32, 4099]
      dtype: [float32, float16]
      misalignment: [1, 2, 3]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      size, step: [[100, 3]]
      dtype: [float32, float16]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  # Scales and offsets that saturate, make ties, and are not fp16 values themselves.
  values:
    axes:
      size, data: [[63488, every_half], [63488, half_midpoints], [1000, edges]]
      dtype: [float32, float16]
      scale, offset: [[2.0, 0.9], [1.0, 0.0], [0.5, -0.5], [-37.3, 11.7], [0.0021, 0.3], [3000.0, -100.0]]
    where: data != 'half_midpoints' or dtype == float32

  large:
    large: true
    axes:
      size: [2147487751]
      dtype: [float16]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      size: [268435456]
      dtype: [float32, float16]

inputs:
  ordinary: {shape: [size], dtype: dtype, fill: {uniform: [-4, 4]}}
  extremes: {shape: [size], dtype: dtype, fill: edges, when: data == edges}
  x: {shape: [size], dtype: dtype, from: ../oracles/affine_quantize.py:choose_data, offset: misalignment, strides: [step]}
  plain: {from: ../oracles/affine_quantize.py:in_fp32, when: data == uniform and size < 2**24}

outputs:
  y: {shape: [size], dtype: int8, tolerance: exact}
  # Only within 1: x = 2.801 gives 6 in fp16 steps, and 7 in fp32.
  near_plain:
    from: ../oracles/affine_quantize.py:same
    against: plain
    when: data == uniform and size < 2**24 and abs(scale) <= 32
    tolerance: {lsb: 1}
