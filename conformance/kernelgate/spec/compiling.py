"""Choose the few cases that get the check `compile`. The choice follows from the spec alone, so all shards agree."""

import functools
from contextlib import suppress

from kernelgate.errors import SpecError
from kernelgate.spec.cases import Case, expand
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import varied

_MOST = 6
_SAMPLE = 2000  # of the listed cases


def backend_for(case: Case) -> str | None:
    """Inductor is slow, so it compiles the first chosen case alone. The others are traced, which shows most faults."""
    if not case.spec.implementations[case.implementation].compile:
        return None
    chosen = _chosen(case.spec, case.implementation)
    return None if case.id not in chosen else "inductor" if case.id == chosen[0] else "aot_eager"


@functools.lru_cache(16)
def _chosen(spec: Spec, implementation: str) -> list[str]:
    """A case for each set of dtypes and optional tensors, and then for each kind of layout."""
    cases = [case for case in expand(spec) if case.implementation == implementation]
    candidates = []
    for case in cases[:: len(cases) // _SAMPLE + 1]:
        with suppress(SpecError):
            if not (plan := case.plan()).must_refuse:
                candidates.append((_cost(case, plan), plan))
    plans = [plan for _, plan in sorted(candidates, key=lambda pair: pair[0])]
    firsts: dict[object, str] = {}
    for trait in (_dtypes, _layouts):
        for plan in plans:
            if not firsts or not plan.large:
                firsts.setdefault(trait(plan), plan.id)
    return list(dict.fromkeys(firsts.values()))[:_MOST]


def _cost(case: Case, plan: Plan) -> tuple[object, ...]:
    """torch.compile treats the sizes 0 and 1 specially, so those test less."""
    sizes = [size for tensor in plan.inputs.values() if tensor for size in tensor.shape or ()]
    return plan.large, 0 in sizes, len(varied(case.axes)), bool(_layouts(plan)), sizes.count(1), plan.most_elements


def _dtypes(plan: Plan) -> object:
    return tuple(tensor and tensor.dtype for tensor in (plan.outputs | plan.inputs).values())


def _layouts(plan: Plan) -> object:
    """The first way in which some tensor is not dense, or nothing."""
    tensors = filter(None, (plan.outputs | plan.inputs).values())
    kinds = (
        tensor.layout or ("offset" if tensor.offset else "strides" if tensor.strides else "") for tensor in tensors
    )
    return next(filter(None, kinds), "")
