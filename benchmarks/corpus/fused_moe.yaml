suite: standard
implementation: plain

faults:
  the results of remote experts left unwritten:
    spec: plain_fused_moe
    kind: uninitialised workspace
    edits: {experts.py: {"x.new_zeros(*own.shape": "x.new_empty(*own.shape"}}
  later chunks take the first chunk's weights:
    spec: plain_fused_moe
    kind: chunk offset
    edits: {experts.py: {"topk_weights[chunk]": "topk_weights[: len(ids[chunk])]"}}
  an expert's tokens dropped beyond a capacity:
    spec: plain_fused_moe
    kind: uneven experts
    edits: {experts.py: {"nonzero().unbind(1)": "nonzero()[: 4 * own.numel() // len(w1) + 64].unbind(1)"}}
  every block along a row takes the first one's scale:
    spec: plain_fused_moe
    kind: wrong scale index
    edits: {experts.py: {"scale[:, None, :, None]": "scale[:, None, :1, None]"}}

right: {}
