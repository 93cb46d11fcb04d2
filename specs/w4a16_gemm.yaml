# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: A product of 16-bit activations and 4-bit weights, y = a @ ((codes - zeros) * scales) + bias.
oracle: ../oracles/w4a16.py:w4a16_gemm

params:
  group_size: group or k  # rows of the weights that share a scale and a zero point
  has_zeros: false  # without them, every zero point is 8
  has_bias: false
  act_order: false  # g_idx gives each row's group. Otherwise a group's rows are consecutive
  levels: null  # an implementation may list what the 16 codes stand for, as in NF4. It then has no zero points
features: {zeros: has_zeros, bias: has_bias, g_idx: act_order}

domain:
  axes:
    m: {range: [0, 65537]}
    n: {range: [8, 65544], step: 8}
    k: {range: [32, 16384], step: 32}
    group: [128, 64, 32, 0]  # 0 is a whole column
    has_zeros, has_bias, act_order: [[false, false, false], [true, false, false], [false, true, false], [true, false, true]]
    dtype: [bfloat16, float16]
  where: m * n + (m + n) * k < 2**24 and k % group_size == 0
  layouts: [dense, offset, sliced, transposed, strided, far, other_width]
  may_reject: {match: ".", when: group != 128 or n % 64 != 0}

grids:
  sweep: {generate: auto}
  groups:  # of one tile and of several, for decoding, a ragged batch and a ragged width
    axes:
      m, n, k: [[1, 256, 512], [17, 128, 1152], [3, 40, 256]]
      group: [128, 64, 32, 0]
      has_zeros: [false, true]
      dtype: [float16]
  options:
    axes: {"m, n, k, group, dtype": [[3, 128, 512, 128, float16]], has_zeros: [false, true], has_bias: [false, true], act_order: [false, true]}
  long:
    axes: {"m, n, k, group, dtype": [[16390, 64, 128, 128, bfloat16], [520, 64, 2048, 128, float16], [2050, 64, 256, 128, float16]]}
  models:  # Llama 3 8B's key projection, and Qwen2.5 0.5B's MLP
    axes:
      m, n, k: [[1, 1024, 4096], [16, 1024, 4096], [72, 896, 4864]]
      group, has_zeros, dtype: [[128, false, bfloat16], [128, true, float16]]
  large:  # Llama 3 8B's MLP
    large: true
    axes: {"m, n, k": [[1, 14336, 4096], [2048, 4096, 14336]], "group, dtype": [[128, bfloat16]]}

# For a packing of your own, give the implementation a new input, and take it in the kernel:
#   inputs: {packed: {from: mine.py:pack, constant: true}}     def pack(codes, scales, zeros, group_size): ...
inputs:
  a: {shape: [m, k], dtype: dtype}
  codes: {shape: [k, n], dtype: uint8, fill: {uniform: [0, 16]}, align: 16, constant: true}
  qweight:  # as GPTQ packs the codes: row 8i + j is in bits 4j to 4j + 3 of row i
    {from: ../oracles/w4a16.py:pack, shape: [k // 8, n], dtype: int32, index: false, constant: true}
  scales: {shape: [k // group_size, n], dtype: dtype, fill: {uniform: [0.002, 0.03]}, constant: true}
  zeros: {shape: [k // group_size, n], dtype: uint8, fill: {uniform: [0, 16]}, constant: true, when: has_zeros}
  bias: {shape: [n], dtype: dtype, constant: true, when: has_bias}
  _shares: {shape: [k], dtype: float32, fill: uniform, align: 16, when: act_order}
  g_idx: {from: ../oracles/w4a16.py:shuffled_groups, shape: [k], dtype: int32, constant: true, when: act_order}

outputs:
  y: {shape: [m, n], dtype: dtype}
