suite: training
typical:
  rows, n: [[1, 256], [16, 128], [128, 64]]

faults:
  the weight also multiplies the term from the norm:
    kind: wrong backward formula
    fails: accuracy
    edits: {add_norm.cu: {"sums[at] * through_norm": "sums[at] * through_norm * wide(weight[column])"}}
  the sum's own gradient left out:
    kind: wrong backward formula
    fails: accuracy
    edits: {add_norm.cu: {" + wide(dtotal[at])": ""}}
  the weight's gradient summed in 16 bits:
    kind: narrow accumulator
    fails: accuracy
    edits: {add_norm.cu: {"* scales[row];\n  dweight": "* scales[row], sum = wide(narrow(sum));\n  dweight"}}
  the last row missing from the weight's gradient:
    kind: tail dropped
    fails: accuracy
    edits: {add_norm.cu: {"row < rows; ++row": "row < rows / 2 * 2; ++row"}}
  the weight's gradient added to an empty buffer:
    kind: uncleared workspace
    fails: unwritten
    edits: {add_norm.cu: {"float sum = 0;": "float sum = wide(dweight[column]);"}}
  a store past the weight's gradient:
    kind: unmasked store
    fails: bounds
    edits: {add_norm.cu: {"  if (column >= n) return;": "  if (column == n) dweight[column] = narrow(0);\n  if (column >= n) return;"}}
  the upstream gradient overwritten:
    kind: input overwritten
    fails: inputs
    edits: {add_norm.py: {"        return dx, dx, dweight, None": "        upstream[0].copy_(dx)\n        return dx, dx, dweight, None"}}
  no gradient for the residual:
    kind: missing gradient
    fails: accuracy
    edits: {add_norm.py: {"return dx, dx, dweight": "return dx, None, dweight"}}
  the sum cut off from the graph:
    kind: missing gradient
    fails: accuracy
    edits: {add_norm.py: {"eps)\n    return y, total": "eps)\n    return y, total.detach()"}}
  the upstream gradient taken for dense:
    kind: strides ignored
    fails: grad
    edits: {add_norm.py: {"dy, dtotal = dy.contiguous(), ": "dy, dtotal = dy, "}}
  only an expanded upstream gradient made dense:
    kind: strides ignored
    fails: grad
    edits: {add_norm.py: {"dy, dtotal = dy.contiguous(), ": "dy, dtotal = dy.contiguous() if 0 in dy.stride() else dy, "}}
  no gradients if an output is unused:
    kind: unused output
    fails: grad
    edits:
      add_norm.py:
        "        context.save_for": "        context.set_materialize_grads(False)\n        context.save_for"
        "        dx, dweight = backward(": "        if upstream[0] is None:\n            return None, None, None, None\n        dx, dweight = backward("
  the weight's gradient given only if x needs one:
    kind: missing gradient
    fails: grad
    edits: {add_norm.py: {"dx, dx, dweight, None": "dx, dx, dweight if context.needs_input_grad[0] else None, None"}}
  saved values used as a workspace:
    kind: saved tensor overwritten
    fails: grad
    edits:
      add_norm.cu:
        "const bf16* dtotal, const float* sums": "const bf16* dtotal, float* sums"
        " + wide(dtotal[at]));": " + wide(dtotal[at]));\n    sums[at] = wide(dx[at]);"
  a fast path for inference that leaves out the residual:
    kind: wrong without gradients
    fails: grad
    edits: {add_norm.py: {"AddNorm.apply(x, residual,": "AddNorm.apply(x, residual * (not torch.is_inference_mode_enabled()),"}}
  the backward pass on the default stream:
    kind: wrong stream
    fails: stream
    needs: gpu
    edits: {add_norm.py: {'    launch("of_weight"': "    with torch.cuda.stream(torch.cuda.default_stream()):\n        launch(\"of_weight\""}}

  an operator that hides a write:
    kind: wrong schema
    fails: compile
    edits:
      add_norm.py:
        "    return dx, dweight\n": "    sums.zero_()\n    return dx, dweight\n"
        "backward(*upstream, *context.saved_tensors)": "backward(*upstream, context.saved_tensors[0].clone(), *context.saved_tensors[1:])"
  no fake kernel:
    kind: wrong fake kernel
    fails: compile
    edits: {add_norm.py: {"backward.register_fake(backward_outputs)\n": ""}}
  a fake kernel with another shape:
    kind: wrong fake kernel
    fails: compile
    edits: {add_norm.py: {"register_fake(forward_outputs)": "register_fake(lambda x, *_: (*forward_outputs(x)[:3], x.new_empty(x.shape[0], 1).float()))"}}
  a fake kernel with another dtype:
    kind: wrong fake kernel
    fails: compile
    edits: {add_norm.py: {"register_fake(forward_outputs)": "register_fake(lambda x, *_: forward_outputs(x.float()))"}}
  a fake kernel with other strides:
    kind: wrong fake kernel
    fails: compile
    edits: {add_norm.py: {"register_fake(backward_outputs)": "register_fake(lambda dy, *_: (dy.new_empty(dy.shape[::-1]).T, dy.new_empty(dy.shape[1])))"}}
  an address read outside the operator:
    kind: graph break
    fails: compile
    edits: {add_norm.py: {"    y, total = AddNorm": "    if x.data_ptr() % 16:\n        x = x.clone()\n    y, total = AddNorm"}}

right:
  the scale applied last:
    edits: {add_norm.cu: {"sums[row * n + i] * scale * wide(weight[i])": "sums[row * n + i] * wide(weight[i]) * scale"}}
