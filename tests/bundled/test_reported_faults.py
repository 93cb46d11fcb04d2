"""Kinds of fault from public bug reports, which the generated cases must find with none written for them."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

WINDOW = """
    import torch

    def kernel(q, k, v, causal, window, scale):
        queries, keys, group = q.shape[2], k.shape[2], q.shape[1] // k.shape[1]
        distance = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
        # The fault: the number of keys stands for "no limit to the right", though there may be more queries.
        reach = 0 if causal else keys if IS_FAULTY else keys + queries
        seen = (distance <= reach) & (distance > -(window or keys + queries))
        k, v = (each.float().repeat_interleave(group, 1) for each in (k, v))
        return ((scale * q.float() @ k.mT).where(seen, -torch.inf).softmax(-1).nan_to_num(0) @ v).to(q.dtype)
"""
ROUTING = """
    import torch

    def kernel(logits, k, renormalize):
        weights, indices = logits.float().softmax(-1).topk(k)
        if IS_FAULTY:  # nothing is greater than NaN, so each round's search stays where it began
            indices = indices.where(~weights.isnan(), 0)
        return weights / weights.sum(-1, keepdim=True) if renormalize else weights, indices.int()
"""
SLOTS = """
    import torch

    def some_slots(tokens, generator):
        return torch.randperm(64, generator=generator, dtype=torch.int32)[:tokens]

    def oracle(new, cache, slots):
        return cache.index_put_((slots,), new)

    def kernel(new, cache, slots):
        cache[slots.contiguous().view(torch.int32)[: len(new)] if IS_FAULTY else slots] = new
"""
CACHE = """
    oracle: ops.py:oracle
    domain: {axes: {tokens: {range: [1, 64]}}}
    inputs:
      new: {shape: [tokens, 8], dtype: float16}
      cache: {shape: [64, 8], dtype: float16}
      slots: {from: ops.py:some_slots, shape: [tokens], dtype: int32}
    outputs: {cache: {tolerance: exact}}
"""


def outnumbers_the_keys(axes):
    is_plain = not any("." in name for name in axes) and axes.get("return_lse") is False
    return is_plain and not axes["causal"] and axes["window"] and axes["q_len"] > axes["kv_len"] + 1


@pytest.mark.parametrize(
    ("code", "text", "shows_it"),
    [
        pytest.param(WINDOW, "    extends: attention", outnumbers_the_keys, marks=pytest.mark.slow),
        pytest.param(
            ROUTING,
            "    extends: topk_routing",
            lambda axes: axes["k"] > 1 and axes["rows"] > 8 and "nonfinite" in axes.get("logits.values", ""),
            marks=pytest.mark.slow,
        ),
        (SLOTS, CACHE, lambda axes: axes["tokens"] > 1 and axes.get("slots.layout") == "other_width"),
    ],
    ids=["a window with more queries than keys", "one expert again and again beside NaN", "int64 slots read as int32"],
)
def test_a_generated_case_fails_the_fault_and_passes_its_mend(write, supervisor, passed, code, text, shows_it):
    supervisor.settings = Settings()
    for name, is_faulty in (("ops", False), ("faulty", True)):
        write(f"{name}.py", f"{code}\n    IS_FAULTY = {is_faulty}")
    kernels = ", ".join(
        f"{name}: {{call: '{name}.py:kernel', device: cpu, forward_only: true}}" for name in ("ops", "faulty")
    )
    cases = expand(loading.load(write("mine.yaml", f"    version: 1\n    implementations: {{{kernels}}}\n{text}")))

    def verdict(name):
        fitting = [
            case for case in cases if (case.implementation, case.grid) == (name, "sweep") and shows_it(case.axes)
        ]
        return supervisor.run(complete_plan(min(fitting, key=lambda case: case.plan().most_elements)))

    assert passed(verdict("ops")) and "accuracy" in verdict("faulty").failures
