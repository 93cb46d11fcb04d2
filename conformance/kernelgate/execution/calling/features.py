"""What a case needs of a kernel, beyond what every case of its spec does."""

from collections.abc import Collection

from kernelgate.errors import suggestion
from kernelgate.execution.calling import functions
from kernelgate.execution.outcomes import LeftOut
from kernelgate.spec.plans import Plan


def require_arguments(plan: Plan, taken: Collection[str], parameters: Collection[str]) -> None:
    """Raises LeftOut. The kernel is given the names in `taken`, and `parameters` are all that its signature has."""
    asked = [name for name in plan.features if name not in plan.outputs or name in plan.inputs]
    if not (lacking := [name for name in asked if name not in taken]):
        return
    by_steps = {name for step in plan.own_functions for name in functions.imported(step, under_test=True).names}
    if lacking := [name for name in lacking if name not in by_steps]:
        spare = set(parameters) - set(taken)
        hints = [
            hint.replace("did you mean", f"is {name} its") for name in lacking if (hint := suggestion(name, spare))
        ]
        raise LeftOut(lacking, "takes", "".join(hints))


def optional_outputs(plan: Plan, taken: Collection[str]) -> list[str]:
    """Those that the kernel may lack. If it takes an argument that asks for one, such as `return_lse`, it owes it."""
    return [name for name, behind in plan.features.items() if name in plan.outputs and behind.isdisjoint(taken)]
