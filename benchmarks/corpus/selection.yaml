suite: standard
implementation: plain

faults:
  the bias left in the weights:
    spec: plain_grouped_routing
    kind: wrong operand
    edits: {selection.py: {"scores.gather(1, indices)": "merits.flatten(1).gather(1, indices)"}}
  other groups masked with 0:
    spec: plain_grouped_routing
    kind: sentinel in the data
    edits: {selection.py: {"is_out[..., None], -math.inf": "is_out[..., None], 0"}}
  every group that ties with the last is kept:
    spec: plain_grouped_routing
    kind: ties
    edits: {selection.py: {"of_groups.argsort(stable=True).argsort() < num_expert_group - topk_group": "of_groups < of_groups.topk(topk_group).values[:, -1:]"}}
  a biased group judged by its best expert alone:
    spec: plain_grouped_routing
    kind: wrong formula
    edits: {selection.py: {"[..., -2:]": "[..., -1:]"}}

  negative values in the order of their bits:
    spec: plain_topk
    kind: sign bit
    edits: {selection.py: {"bits ^ 0x7FFFFFFF": "bits"}}
  candidates beyond the buffer dropped:
    spec: plain_topk
    kind: full buffer
    edits: {selection.py: {"= buckets == threshold": "= (buckets == threshold) & ((buckets == threshold).cumsum(1) <= 16384)"}}
  few winners taken from the last block:
    spec: plain_topk
    kind: data assumed spread out
    edits: {selection.py: {"    indices = keys.masked_fill(": "    if x.shape[1] > 2**16:\n        is_kept[:, -4096:] &= is_kept[:, -4096:].cumsum(1) <= 1024\n    indices = keys.masked_fill("}}
  the last bits never compared:
    spec: plain_topk
    kind: near-ties
    edits: {selection.py: {"indices = keys.masked_fill": "indices = (keys >> 8).masked_fill"}}

right: {}
