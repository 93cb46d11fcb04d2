assert_close: {integers: 1}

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

right:
  the gain applied to each weight:
    edits: {cuda/dcnv4.cu: {"to_float(weights[p]);": "to_float(weights[p]) * gain;", "sums[c] * gain": "sums[c]"}}
