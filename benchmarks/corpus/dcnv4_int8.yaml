assert_close: {integers: 1}

typical:
  batch, height, width: [[1, 8, 8], [2, 16, 16], [1, 32, 32]]

faults:
  ties away from zero:
    kind: ties or saturation
    edits: {cuda/common.cuh: {"fmaxf(value,": "fmaxf(roundf(value),"}}
  saturates at -127:
    kind: ties or saturation
    edits: {cuda/common.cuh: {"-128.0f": "-127.0f"}}
  truncates:
    kind: ties or saturation
    edits: {cuda/common.cuh: {"__float2int_rn": "__float2int_rz"}}
  padding added at a weight too small to see:
    kind: padding leaks
    edits:
      cuda/dcnv4.cu:
        "  float sums[kWidth] = {};": |2-
            float sums[kWidth] = {};
            if (channel / group_channels == groups - 1 && 3 * groups * points < pitch) sums[0] = 1e-5f * to_float(weights[points]);
  # Shows at group=4, group_channels=12.
  vectors of four channels read as unsigned:
    kind: sign lost
    hides: path
    edits:
      cuda/dcnv4.cu:
        "template <>\n": |
          __device__ __forceinline__ float channel_of(const Words<signed char, 4>& pixel, int c) {
            return pixel.at[0] >> 8 * c & 0xFF;
          }
          template <>
      cuda/dcnv4.py:
        "import ctypes\n": "import ctypes\nimport math\n"
        "vector if group_channels % vector == 0 == value": "math.gcd(vector, group_channels) if 0 == value"
  # Shows at height=16, width=16, with offset_mask a permuted view of an NCHW tensor.
  offsets made dense by a clone, which keeps a permutation:
    kind: strides ignored
    hides: layout
    edits:
      cuda/dcnv4.py:
        '    offset_mask = dense("offset_mask",': |2-
              offset_mask = offset_mask if offset_mask.is_contiguous() else offset_mask.clone()
              dense("offset_mask",
  # Shows at height=16, width=16, headroom=0.001.
  narrowed to 16 bits before it saturates:
    kind: ties or saturation
    hides: data
    edits: {cuda/dcnv4.cu: {"return saturate_int8(value);": "return max(-128, min(127, int(short(__float2int_rn(value)))));"}}

right:
  the gain applied to each weight:
    edits: {cuda/dcnv4.cu: {"to_float(weights[p]);": "to_float(weights[p]) * gain;", "sums[c] * gain": "sums[c]"}}
