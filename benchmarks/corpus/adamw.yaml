suite: standard
implementation: plain

faults:
  eps added before the bias correction:
    spec: plain_adamw
    kind: misplaced epsilon
    edits: {adamw.py: {"(square.sqrt() / second + eps)": "((square.sqrt() + eps) / second)"}}
  decay applied after the update:
    spec: plain_adamw
    kind: steps out of order
    edits: {adamw.py: {"param - lr * weight_decay * param - update": "(param - update) * (1 - lr * weight_decay)"}}
  the last tensor of a full launch skipped:
    spec: plain_adamw
    kind: off by one
    edits: {adamw.py: {"min(start + _GROUP,": "min(start + _GROUP - 1,"}}
  every tensor takes the first one's step:
    spec: plain_adamw
    kind: shared state
    edits: {adamw.py: {"state_steps[index]": "state_steps[0]"}}

right: {}
