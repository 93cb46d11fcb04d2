"""What a case needs of a kernel, beyond what every case of its spec does."""

import difflib
import re
from collections.abc import Collection
from inspect import Parameter

from kernelgate.engine.outcomes import LeftOut
from kernelgate.engine.usercode import functions
from kernelgate.model.errors import SpecError
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import NAN


def require_arguments(plan: Plan, taken: Collection[str], unfilled: Collection[str]) -> None:
    """Raises LeftOut. The kernel is given the names in `taken`, and its `unfilled` parameters keep their defaults."""
    declared = [name for name in plan.features if name in plan.lacks]
    if NAN in plan.lacks and plan.may_have_no_right_integer:
        declared.append(NAN)
    if declared:
        raise LeftOut(declared, "says that it has")
    asked = [name for name in plan.features if name not in plan.outputs or name in plan.inputs]
    if not (lacking := [name for name in asked if name not in taken]):
        return
    by_steps = {name for step in plan.own_functions for name in functions.imported(step, under_test=True).names}
    if lacking := [name for name in lacking if name not in by_steps]:
        raise left_out(plan, lacking, "takes", unfilled)


def left_out(plan: Plan, lacking: list[str], verb: str, unfilled: Collection[str]) -> LeftOut | SpecError:
    """A kernel that seems to have a feature under another name must not pass with that feature untried.

    For an option that is only a hint, since a spec may gain options after a kernel has passed it.
    """
    hint = ""
    for feature in lacking:
        if twin := next((name for name in unfilled if _is_alike(name, feature)), None):
            given = " or ".join(sorted(plan.features[feature])) if feature in plan.outputs else feature
            if feature in plan.options:
                hint += f". If `{twin}` is that, give the implementation `kwargs: {{{twin}: {given}}}`"
                continue
            return SpecError(
                plan.call.function.place,
                f"{plan.call.function.name} takes `{twin}`, which the spec cannot fill, and {verb} no `{feature}`. "
                f"If they are one feature, give the implementation `kwargs: {{{twin}: {given}}}`, or wrap the kernel. "
                f"If not, give it `lacks: [{feature}]`. With --kernel, add either as --kernel-option 'KEY=VALUE'",
            )
    return LeftOut(lacking, verb, hint)


def left_at_defaults(plan: Plan, callee: functions.Callee) -> set[str]:
    """The options that are off in this case, if the function has its own way to say so, such as 0.0 for null."""
    defaulted = {each.name for each in callee.parameters or () if each.default is not Parameter.empty}
    given = plan.values | plan.inputs
    return {name for name in plan.options & defaulted if name in given and given[name] is None}


def _is_alike(argument: str, feature: str) -> bool:
    """As `is_causal` and `causal` are, or `epsilon` and `eps`, or `topk` and `k`, or `bais` and `bias`."""
    if argument.isupper():  # a tile's size, such as BLOCK_K
        return False
    ours, theirs = (re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name) for name in (argument, feature))

    def is_among(word: str, words: list[str]) -> bool:
        return any(_is_same_word(word.lower(), other.lower()) for other in words)

    is_within = any(all(is_among(word, b) for word in a) for a, b in ((theirs, ours), (ours, theirs)) if a)
    return is_within or difflib.SequenceMatcher(None, argument, feature).ratio() >= 0.75


def _is_same_word(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    if len(short) < 3:
        return long in (short, f"top{short}")
    return short in long or difflib.SequenceMatcher(None, a, b).ratio() >= 0.7


def optional_outputs(plan: Plan, taken: Collection[str]) -> list[str]:
    """Those that the kernel may lack. If it takes an argument that asks for one, such as `return_lse`, it owes it."""
    return [name for name, behind in plan.features.items() if name in plan.outputs and behind.isdisjoint(taken)]
