# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: One step of AdamW, in place, over lists of parameters, gradients and both moments.
oracle: ../oracles/adamw.py:adamw

params: {step: 2, lr: 0.1, beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.1, dtype: float32, state_dtype: dtype,
  staggered: false, has_empty: false}
features: {state_steps: staggered}  # the tensors are at different steps, so `step` will not do

domain:
  axes:
    tensors: [1, 2, 7]
    n: {range: [1, 4194307]}  # elements, in the largest tensor
    step: [1, 2, 1000]  # this step's number, from 1
    lr, beta1, beta2, eps, weight_decay: [[1e-3, 0.9, 0.999, 1e-8, 0.01], [0.1, 0.9, 0.95, 1e-8, 0.5], [0.25, 0.3, 0.99, 1e-3, 0.0]]
    dtype, state_dtype: [[float32, float32], [bfloat16, bfloat16], [bfloat16, float32], [float16, float32]]
  where: tensors * n < 2**22 + 4
  layouts: [dense]
  values: [normal, large, tiny, vanishing, zero_rows, nonfinite]
  may_reject: {match: ".", when: dtype != float32}

grids:
  sweep: {generate: auto}
  steps:  # past what 16 bits can count, and with tensors that joined later
    axes:
      tensors, n, dtype: [[5, 1000, float32], [5, 1000, bfloat16]]
      step, staggered: [[3, false], [10, false], [257, false], [1500, false], [65537, false], [1, true], [10, true]]
  data:
    axes:
      tensors, n, step: [[3, 1003, 1], [2, 70001, 3]]
      _gradient.values: [mixed, mixed_nonfinite, vanishing]
      dtype, state_dtype: [[float32, float32], [bfloat16, bfloat16], [float16, float32]]
  layouts:  # as in one buffer that holds all the tensors, or with weights that are stored channels last
    axes:
      tensors, n, dtype: [[3, 4096, float32], [3, 4096, bfloat16]]
      params.layout, grads.layout, exp_avgs.layout, exp_avg_sqs.layout:
        [[offset, dense, dense, dense], [dense, offset, dense, dense], [dense, dense, offset, dense], [dense, dense, dense, offset], [sliced, sliced, dense, dense],
         [transposed, dense, dense, dense], [dense, transposed, dense, dense], [dense, dense, transposed, dense], [dense, dense, dense, transposed]]
  lists:  # longer than one launch takes; and with the first tensor, the last and one between empty
    axes: {"tensors, n, has_empty": [[36, 100, false], [37, 70001, false], [131, 33, false], [5, 100, true], [38, 100, true], [2, 0, true]], staggered: [false, true]}
    may_reject: {match: ".", when: has_empty}
  large:  # more blocks than one launch takes
    large: true
    axes: {"tensors, n": [[2, 22020099]]}

inputs:
  _gradient: {shape: [tensors * n], dtype: dtype, align: 16}  # flat, so that every tensor gets every kind of values
  _noise: {shape: [3, tensors, n], dtype: float32, fill: normal, align: 16}
  params: {from: ../oracles/adamw_data.py:params}
  grads: {from: ../oracles/adamw_data.py:grads}
  exp_avgs: {from: ../oracles/adamw_data.py:exp_avgs}
  exp_avg_sqs: {from: ../oracles/adamw_data.py:exp_avg_sqs}
  state_steps: {from: ../oracles/adamw_data.py:state_steps}  # each tensor's `step`, as an fp32 scalar that is only read

outputs:
  params: {dtype: dtype}
  exp_avgs: {dtype: state_dtype}
  exp_avg_sqs: {dtype: state_dtype}
