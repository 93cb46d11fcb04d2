# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: MXFP8 and MXFP4, by the OCP Microscaling specification. Each block of 32 shares a power of two.
oracle: ../oracles/microscaling.py:quantize

params:
  data: normal
  round_scales_up: false  # an implementation may ask for the least scale at which no element saturates

domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [32, 65568], step: 32}
    format: [e4m3, e5m2, e2m1]
    dtype: [bfloat16, float32]
  where: rows * n < 2**24
  may_reject: {match: "^AssertionError|^NotImplementedError|^KeyError|(?i:format|dtype|support)"}  # few take them all

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:  # `ties` has every midpoint, and values that saturate. `scales` has blocks of every size
    axes:
      rows, n: [[37, 288]]
      data: [ties, scales, zero_blocks]
      format: [e4m3, e5m2, e2m1]
      dtype: [bfloat16, float32]
  long:
    axes: {"rows, n, format, dtype": [[65537, 32, e4m3, bfloat16]]}
  widths:  # of well-known models, for which kernels have paths of their own
    axes:
      n: [768, 896, 1536, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288]
      rows, format, dtype: [[3, e4m3, bfloat16], [1, e2m1, bfloat16]]
  models:  # gpt-oss, and Llama 3 8B
    axes:
      rows, n, format, dtype: [[128, 2880, e2m1, bfloat16], [130, 4096, e2m1, bfloat16], [2056, 4096, e4m3, bfloat16]]
  large:
    large: true
    axes: {"rows, n, format, dtype": [[16384, 7168, e4m3, bfloat16]]}

inputs:
  _drawn: {shape: [rows, n], dtype: dtype, align: 16}
  x: {from: ../oracles/microscaling_data.py:make, shape: [rows, n], dtype: dtype}

outputs:
  codes: {shape: [rows, n // 2 if format == 'e2m1' else n], dtype: uint8, tolerance: none}
  scales: {shape: [rows, n // 32], dtype: uint8, ignore: {from: ../oracles/microscaling.py:zero_blocks}}
  elements: {from: ../oracles/microscaling.py:elements, tolerance: exact}  # the codes' values, in which -0 is 0
