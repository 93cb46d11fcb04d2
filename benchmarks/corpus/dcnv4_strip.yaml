assert_close: {atol: 1.0e-2, rtol: 1.0e-2, integers: 1}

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
