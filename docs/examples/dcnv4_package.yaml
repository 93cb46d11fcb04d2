version: 1
summary: The forward pass of the DCNv4 package.
extends: dcnv4

implementations:
  cuda:
    call: DCNv4.functions:DCNv4Function.apply
    requires: [DCNv4]
    # `apply` takes no keywords.
    args: [value, offset_mask, kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w,
           group, group_channels, offset_scale, im2col_step, remove_center]
    where: group_channels % 8 == 0
    may_reject: {match: invalid kernel shape, when: "points not in [8, 9]"}
