version: 1
summary: Quantize to FP8 or int8, with a scale for the tensor, each token or each group. A norm or SwiGLU may come first.
oracle: ../oracles/scaled_quantize.py:quantize

params:
  fusion: "'none'"  # `swiglu` is silu(x) * up. `add_rms_norm` first adds the residual
  eps: 1e-6  # of the norm
  use_ue8m0: false  # scales are rounded up to a power of two
  group_size: group or n  # a token is one group
  largest: 127 if quant_dtype == int8 else 448 if quant_dtype == float8_e4m3fn else 57344
  every_size: false  # the rows' sizes run from 2^-40 to 2^40
  _step: 0.3 if largest > 448 else 0.15 if largest == 448 else 0.01 if fusion == 'none' else 0.03
features:
  {scaling: scaling == 'tensor', scale: scaling == 'static', group_size: scaling == 'group', use_ue8m0: use_ue8m0,
   quant_dtype: quant_dtype != float8_e4m3fn, weight: "fusion in ['rms_norm', 'add_rms_norm']",
   residual: fusion == 'add_rms_norm', up: fusion == 'swiglu', eps: eps != 1e-6}
domain:
  axes:
    rows: {range: [0, 65537]}
    n: {range: [1, 65537]}
    scaling, group, use_ue8m0:
      [[token, 0, false], [tensor, 0, false], [static, 0, false], [group, 128, false], [group, 32, false], [group, 128, true]]
    quant_dtype: [float8_e4m3fn, float8_e5m2, int8]
    fusion: [none, rms_norm, add_rms_norm, swiglu]
    dtype: [bfloat16, float16, float32]
  where: rows * n < 2**24 and n % group_size == 0 and (rows > 0 or scaling != 'tensor') and not (use_ue8m0 and largest == 127)
  values: [normal, shifted, large, tiny, vanishing, clustered, tied, outliers, zero_rows]
  layouts: [dense, offset, sliced, transposed, strided, far]
  may_reject: {match: ".", when: n > 16384 or dtype == float32 or quant_dtype == float8_e5m2 or group == 32}

grids:
  sweep: {generate: auto, where: rows * n <= 2049**2}
  data:  # groups of zeros, groups on both sides of any floor, and values that a static scale saturates
    axes:
      rows, n, dtype: [[81, 384, bfloat16]]
      scaling, group: [[token, 0], [tensor, 0], [static, 0], [group, 128]]
      quant_dtype: [float8_e4m3fn, int8]
      x.values, every_size: [[zero_rows, false], [outliers, false], [normal, true]]
  eps: {axes: {"rows, n, dtype, eps, x.values": [[5, 384, bfloat16, 1e-5, tiny]], fusion: [rms_norm, add_rms_norm], quant_dtype: [float8_e4m3fn, int8],
    "scaling, group": [[token, 0], [tensor, 0], [static, 0], [group, 128]]}}
  models:  # Llama 3 8B's norm and MLP, and DeepSeek-V3's
    axes:
      rows, n, fusion: [[1, 4096, add_rms_norm], [3, 14336, swiglu], [64, 7168, rms_norm], [130, 2048, swiglu], [5, 7168, none]]
      scaling, group, quant_dtype, dtype: [[token, 0, float8_e4m3fn, bfloat16], [group, 128, float8_e4m3fn, bfloat16]]
  large: {large: true, axes: {"rows, n, scaling, group, quant_dtype, dtype": [[16384, 7168, group, 128, float8_e4m3fn, bfloat16]]}}
inputs:
  x: {shape: [rows, n], dtype: dtype}
  scale: {shape: [1, 1], dtype: float32, fill: {uniform: [2 / largest, 4 / largest]}, constant: true, when: scaling == 'static'}
  weight: {shape: [n], dtype: dtype, constant: true, when: "fusion in ['rms_norm', 'add_rms_norm']"}
  residual: {shape: [rows, n], dtype: dtype, when: fusion == 'add_rms_norm'}
  up: {shape: [rows, n], dtype: dtype, when: fusion == 'swiglu'}
  _resized: {from: ../oracles/scaled_quantize.py:give_every_size, when: every_size}

outputs:  # q * scales is about the value. A scale is its group's greatest size over `largest`, or else the static one
  q: {shape: [rows, n], dtype: quant_dtype, tolerance: auto, ignore: {from: ../oracles/scaled_quantize.py:free_codes}}
  scales: {shape: "[1, 1] if scaling in ['tensor', 'static'] else [rows, n // group_size]", dtype: float32,
           ignore: {from: ../oracles/scaled_quantize.py:free_scales}}
  total: {shape: [rows, n], dtype: dtype, when: fusion == 'add_rms_norm'}
  restored: {from: ../oracles/scaled_quantize.py:restored, tolerance: {atol: 2e-5, rtol: _step},  # where libraries differ
             ignore: {from: ../oracles/scaled_quantize.py:fixed_codes}}
