"""Choose the few cases that get the check `compile`. The choice follows from the spec alone, so all shards agree."""

import functools

from kernelgate.cases.expansion import Case, expand, plans_of, spread
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan

_MOST, _MOST_LARGE = 10, 5


def backend_for(case: Case) -> str | None:
    """Inductor is slow, so it compiles the first chosen case alone. The others are traced, which shows most faults."""
    if not case.kernel.compile:
        return None
    chosen = _chosen(case.spec, case.implementation)
    return None if case.id not in chosen else "inductor" if case.id == chosen[0] else "aot_eager"


@functools.lru_cache(16)
def _chosen(spec: Spec, implementation: str) -> list[str]:
    """A small case for each set of dtypes and optional tensors, and for each layout of each input; then large ones."""
    cases = [case for case in expand(spec, [implementation]) if case.implementation == implementation]
    sample = plans_of(spread(cases))
    # opcheck copies all of a tensor's storage, and a `far` one's is mostly not there.
    plans = sorted((plan for plan in sample if not (plan.must_refuse or _is_far(plan))), key=_cost)
    plans = [plan for plan in plans if not plan.large] or plans[:1]
    by_dtypes: dict[object, str] = {}
    by_layout: dict[tuple[int, str], str] = {}
    for plan in plans:
        by_dtypes.setdefault(plan.dtypes, plan.id)
        for layout in _layouts(plan):
            by_layout.setdefault(layout, plan.id)
    small = list(dict.fromkeys([*by_dtypes.values(), *(by_layout[key] for key in sorted(by_layout))]))[:_MOST]
    return list(dict.fromkeys([*small, *_large(plans)]))


def _large(plans: list[Plan]) -> list[str]:
    """The largest case, and the longest in each dimension. If the kernel may refuse one, also one that it may not."""
    plain = [plan for plan in plans if not (plan.features or _layouts(plan)) and 0 not in _sizes(plan)] or plans
    promised = [plan for plan in plain if not (plan.rejections or plan.clean_rejections)]
    found = []
    for some in filter(None, (promised, plain)):
        found.append(max(some, key=lambda plan: plan.most_elements))
        for position in range(len(_sizes(found[-1]))):
            found.append(max(some, key=lambda plan: _sizes(plan)[position : position + 1]))
    return list(dict.fromkeys(plan.id for plan in found))[:_MOST_LARGE]


def _sizes(plan: Plan) -> list[int]:
    return [size for tensor in plan.inputs.values() if tensor for size in tensor.shape or ()]


def _is_far(plan: Plan) -> bool:
    return any(tensor.layout == "far" for tensor in plan.tensors.values())


def _cost(plan: Plan) -> tuple[object, ...]:
    """torch.compile treats the sizes 0 and 1 specially, and a round size can hide a fake kernel's wrong shape."""
    sizes = _sizes(plan)
    is_varied = len(_layouts(plan)), plan.has_unusual_data
    return 0 in sizes, *is_varied, sizes.count(1), sum(size % 8 == 0 for size in sizes), plan.most_elements


def _layouts(plan: Plan) -> list[tuple[int, str]]:
    """The position of each input that is not dense, and how it is not."""
    tensors = filter(None, plan.inputs.values())
    kinds = (t.layout or ("offset" if t.offset else "strides" if t.strides else "") for t in tensors)
    return [(position, kind) for position, kind in enumerate(kinds) if kind]
