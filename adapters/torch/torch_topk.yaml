version: 1
extends: topk
implementations:
  cuda: &torch {call: "torch:topk", args: [x, k], kwargs: {sorted: sorted}}
  cpu: {<<: *torch, device: cpu, where: rows * n < 2**15}
