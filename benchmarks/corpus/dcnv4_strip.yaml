assert_close: {atol: 1.0e-2, rtol: 1.0e-2, integers: 1}

typical:
  batch, height, width: [[1, 8, 8], [2, 16, 16], [1, 32, 32]]
  channels, k, orientation, group: [[64, 9, h, 4]]

faults:
  the layer sees bf16 input:
    kind: extra rounding
    edits: {cuda/dcnv4_strip.py: {"self.offset_mask(image),": "self.offset_mask(image.bfloat16().half()),"}}
  the int8 form truncates:
    kind: ties or saturation
    edits: {cuda/common.cuh: {"__float2int_rn": "__float2int_rz"}}

right:
  dequantized in fp32:
    edits: {cuda/dcnv4_strip.py: {"image.half().mul_(value_scale)": "(image.float() * value_scale).half()"}}
