# Coordinates near 65537 or scaled by 1.3 round in fp32, and values reach 11000.
assert_close: {atol: 1.0e-4, rtol: 8.0e-3}

typical:
  batch, height, width: [[1, 8, 8], [2, 16, 16], [1, 32, 32]]
  dtype: [float32, float16]

faults:
  first padding channel read as a weight of zero:
    kind: padding leaks
    edits:
      cuda/dcnv4.cu:
        "  float sums[kWidth] = {};": |2-
            float sums[kWidth] = {};
            if (channel / group_channels == groups - 1 && 3 * groups * points < pitch) sums[0] = 0 * to_float(weights[points]);
  corners below the image read at weight zero:
    kind: unmasked load
    edits:
      cuda/dcnv4.cu: {"if (has_column[corner % 2] && has_row[corner / 2])": "if (has_column[corner % 2] && (corner / 2 || top >= 0))"}
  a block of threads assumes one image:
    kind: wrong indexing
    edits:
      cuda/dcnv4.cu:
        "value + index * rows.size":
          "value + i64(blockIdx.x) * blockDim.x / (channels / kWidth * rows.out_size * columns.out_size) * rows.size"
  value taken for dense:
    kind: strides ignored
    edits: {cuda/dcnv4.py: {'value = dense("value", value, FLOATS,': 'dense("value", value, FLOATS,'}}
  a point at -1 counts:
    kind: NaN or Inf mishandled
    edits: {cuda/dcnv4.cu: {"x > -1 &&": "x >= -1 &&"}}
  a NaN offset counts:
    kind: NaN or Inf mishandled
    edits:
      cuda/dcnv4.cu:
        "!(x > -1 && x < columns.size && y > -1 && y < rows.size)": "x <= -1 || x >= columns.size || y <= -1 || y >= rows.size"
  sums kept in the output's type:
    kind: narrow accumulator
    edits: {cuda/dcnv4.cu: {"c), sums[c]);": "c), to_float(from_float<Offset>(sums[c])));"}}
  weights rounded to 16 bits:
    kind: extra rounding
    edits: {cuda/dcnv4.cu: {"fmaf(factor,": "fmaf(to_float(from_float<Offset>(factor)),"}}
  padding of the offsets cleared in place:
    kind: input overwritten
    edits:
      cuda/dcnv4.py:
        "    out = value.new_empty(": |2-
              offset_mask[..., 3 * group * (windows[0].kernel * windows[1].kernel - remove_center) :] = 0
              out = value.new_empty(
  # Shows at height=28, width=28, group=4, group_channels=16.
  signed 16-bit offsets for images below 65536 elements:
    kind: index overflow
    hides: size
    edits: {cuda/dcnv4.py: {'index = "int" if': 'index = "short" if value.shape[1:].numel() < 2**16 else "int" if'}}
  # Shows at batch=5, im2col_step=2.
  a short last step of the batch finds its offsets by its own length:
    kind: wrong indexing
    hides: path
    edits:
      cuda/dcnv4.py:
        "    return _forward(value, offset_mask, windows, group, group_channels, offset_scale, bool(remove_center))": |2-
              rest = (windows, group, group_channels, offset_scale, bool(remove_center))
              if len(value) <= im2col_step:
                  return _forward(value, offset_mask, *rest)
              steps = enumerate(value.split(im2col_step))
              return torch.cat([_forward(part, offset_mask.narrow(0, i * len(part), len(part)), *rest) for i, part in steps])
  # Shows at height=16, width=16, dtype=bfloat16, with offsets and weights of about 1e-7.
  bf16 weights pass through fp16:
    kind: extra rounding
    hides: data
    edits:
      cuda/dcnv4.cu:
        "weight = to_float(weights[p]);":
          "weight = sizeof(Offset) == 2 ? __half2float(__float2half_rn(to_float(weights[p]))) : to_float(weights[p]);"

right:
  corners in reverse order, weighted last:
    edits:
      cuda/dcnv4.cu:
        "corner = 0; corner < 4; ++corner) {\n      const float": "corner = 3; corner >= 0; --corner) {\n      const float"
        "fmaf(factor, channel_of(pixels[corner], c), sums[c])": "weight * (share * channel_of(pixels[corner], c)) + sums[c]"
  coordinates summed in another order:
    edits:
      cuda/dcnv4.cu:
        "(float(centre - pad + out * stride) - centre * scale) + (tap * dilation + offset) * scale":
          "fmaf(float(tap * dilation - centre) + offset, scale, float(centre - pad + out * stride))"
