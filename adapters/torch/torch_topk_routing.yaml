version: 1
extends: topk_routing
implementations:
  cuda: {call: calls.py:route}
  cpu: {call: calls.py:route, device: cpu, where: rows * experts < 2**17}
