"""`kernelgate.check`: every check on one call's arguments, for a test that someone already has."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelgate.model.errors import SpecError, unknown
from kernelgate.model.findings import Grade, Kind
from kernelgate.model.verdict import ILL_CONDITIONED, INCONCLUSIVE, Verdict
from kernelgate.report.failures import failure
from kernelgate.spec.vocabulary import AUTO_KEYS, CHECKS, SKIPPABLE_CHECKS, VARIED

if TYPE_CHECKING:
    from kernelgate.examples.varying import Failure

_precision: dict[str, Any] = {}


def set_precision(**keys: Any) -> None:
    """Declare once what the kernels of all later `check` calls may round, as in `set_precision(steps="dtype")`.

    The keys are those under `auto`, and a call's own take their place. With no keys, nothing is declared any more.
    """
    if wrong := [key for key in keys if key not in AUTO_KEYS]:
        raise ValueError(f"set_precision: {unknown('key', wrong[0], AUTO_KEYS)}")
    _precision.clear()
    _precision.update(keys)


def oracle_of(spec: str | Path) -> Callable[..., Any]:
    """The oracle of a standard spec, such as "rms_norm", or of the spec in a file."""
    from kernelgate.capture.example_cases import import_oracle  # imports torch
    from kernelgate.spec import loading, lookup

    path = spec if isinstance(spec, Path) else lookup.bundled().get(spec, Path(spec))
    if not path.is_file():
        raise ValueError(f"oracle_of: {unknown('spec', spec, lookup.bundled())}")
    if not (oracle := loading.load(path.resolve()).oracle):
        raise ValueError(f"oracle_of: {spec} has no oracle")
    return import_oracle(oracle)[1]


def check(
    kernel: Callable[..., Any],
    oracle: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: str | Mapping[str, Any] = "auto",
    skip_checks: Iterable[str] | None = None,
    require_checks: Iterable[str] | None = None,
    may_overwrite: Iterable[str] | None = None,
    vary: bool | Iterable[str] = False,
    save_failures: str | os.PathLike[str] | None = None,
) -> None:
    """Raise AssertionError unless `kernel(*args, **kwargs)` is right, where `oracle(*args, **kwargs)` says what is.

    Both get copies of the tensors, and the kernel's have the strides and offsets of the originals. A tensor that the
    oracle writes in place is an output too, and so is the gradient of one that requires it. `tolerance` is written as
    in a spec, such as `{"auto": {"steps": torch.bfloat16}}`. `skip_checks` names checks that the kernel need not pass.
    A kernel that is right but `limited`, as when its bits vary, only warns, unless `require_checks` names the check.
    `may_overwrite` names arguments whose values the kernel may destroy. With `vary=True`, or some of "shapes",
    "layouts", "values" and "parameters", it also tries other calls that the oracle accepts. For a fault, it writes a
    script that needs no kernelgate and a report, in a new folder under `save_failures`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    from kernelgate.capture.callers_test import ReportedCall  # these import torch
    from kernelgate.capture.foreign import with_tensors
    from kernelgate.capture.running import described, run_call

    for role, function in (("kernel", kernel), ("oracle", oracle)):
        if not callable(function):
            raise TypeError(f"the {role} must be a function, not {type(function).__name__}; pass it without calling it")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}; for one argument, write (x,)")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    if not isinstance(save_failures, str | os.PathLike | None):
        raise TypeError(f"save_failures must be the path of a folder, not {type(save_failures).__name__}")
    reported = ReportedCall()
    folder = reported.save_failures if save_failures is None else Path(save_failures).absolute()
    skipped = _skipped(skip_checks)
    required = _required(require_checks, skipped)
    kinds, overwritten = _varied(vary), _names(may_overwrite)
    kernel, oracle, args, kwargs, unfit = with_tensors(kernel, oracle, tuple(args), dict(kwargs or {}))
    skipped = unfit | skipped

    def judge(args: tuple[Any, ...], kwargs: dict[str, Any], is_varied: bool = True) -> Verdict:
        try:
            return run_call(kernel, oracle, args, kwargs, _declared(tolerance), skipped, overwritten, is_varied)
        except SpecError as error:
            raise ValueError(f"tolerance: {error.cause}") from None

    def is_tolerated(verdict: Verdict) -> bool:
        return verdict.grade() in (None, Grade.LIMITED) and required.isdisjoint(verdict.failures)

    def reproducer(verdict: Verdict, found: "Failure | None" = None) -> str:
        """Lines to end a message with."""
        if not (folder and verdict.findings):
            return ""
        from kernelgate.reproducers.cases import of_a_call

        def description(held: ExitStack) -> Any:
            varied = held.enter_context(found.call()) if found else None
            given = (varied.args, varied.kwargs) if varied else (tuple(args), dict(kwargs or {}))
            rules = _declared(tolerance)
            return held.enter_context(described(kernel, oracle, *given, rules, skipped, overwritten, bool(found)))

        return "\n\n" + "\n".join(of_a_call(kernel, description, verdict, folder).lines)

    verdict = judge(args, kwargs, is_varied=False)
    problem = _problem(replace(verdict, findings=()) if is_tolerated(verdict) else verdict)
    reported.conclude(verdict, problem)
    if problem:
        raise AssertionError(problem + reproducer(verdict))
    if verdict.findings:
        mend = f"To make this an error, pass require_checks={verdict.failed_checks}."
        warnings.warn(f"{_problem(verdict)}\n\n{mend}{reproducer(verdict)}", stacklevel=2)
    if kinds:
        from kernelgate.examples.varying import Variations

        variations = Variations(kernel, oracle, args, kwargs, judge)
        if found := variations.simplest_failure(kinds, is_tolerated):
            problem = f"{_problem(found.verdict)}\n\n{found.words}"
            reported.conclude(found.verdict, problem)
            raise AssertionError(problem + reproducer(found.verdict, found))
        for note in variations.notes(kinds, are_named=vary is not True):
            warnings.warn(note, stacklevel=2)
    if not any(judged.elements for judged in verdict.judged.values()):
        reasons = "; ".join(f"{name}: {judged.why_none}" for name, judged in verdict.judged.items())
        warnings.warn(f"kernelgate compared nothing ({reasons})", stacklevel=2)
    for name, reason in verdict.not_run.items():
        if reason.startswith(INCONCLUSIVE):
            warnings.warn(f"kernelgate's check `{name}` was {reason}", stacklevel=2)


def _declared(tolerance: str | Mapping[str, Any]) -> str | Mapping[str, Any]:
    """With the suite's precision."""
    rules: Mapping[str, Any] = {tolerance: True} if isinstance(tolerance, str) else tolerance
    own = rules.get("auto", False) if _precision and isinstance(rules, Mapping) else False
    if isinstance(own, Mapping):
        return {**rules, "auto": _precision | dict(own)}
    return {**rules, "auto": _precision} if own is True or own is None else tolerance


def _names(given: Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _varied(given: bool | Iterable[str] | None) -> list[str]:
    names = list(VARIED) * given if isinstance(given, bool) else _names(given)
    if wrong := [name for name in names if name not in VARIED]:
        raise ValueError(f"vary: {unknown('kind', wrong[0], VARIED)}")
    return names


def _skipped(given: Iterable[str] | None) -> dict[str, str]:
    """A mapping gives each a reason, as in a spec."""
    names = _names(given)
    for name in names:
        if name not in SKIPPABLE_CHECKS:
            cause = f"the check '{name}' cannot be skipped" if name in CHECKS else unknown("check", name, CHECKS)
            raise ValueError(f"skip_checks: {cause}")
    return {name: str(given[name]) if isinstance(given, Mapping) else "by the caller" for name in names}


def _required(given: Iterable[str] | None, skipped: Mapping[str, str]) -> set[str]:
    names = _names(given)
    for name in names:
        if name not in CHECKS or name in skipped:
            cause = f"the check '{name}' is in skip_checks too" if name in CHECKS else unknown("check", name, CHECKS)
            raise ValueError(f"require_checks: {cause}")
    return set(names)


def _problem(verdict: Verdict) -> str | None:
    if verdict.failures or verdict.error:
        return failure(verdict) + "".join(f"\n\n{hint}" for hint in _hints(verdict))
    if verdict.skip:
        return f"the kernel was not judged: {verdict.skip}"
    for name, judged in verdict.judged.items():
        if not judged.elements and not judged.is_empty and judged.why_none != ILL_CONDITIONED:  # only a gradient may be
            return f"no element of {name} was judged: {judged.why_none}"
    return None


def _hints(verdict: Verdict) -> Iterable[str]:
    if verdict.grade("repeat") is Grade.LIMITED:
        yield 'If its bits may vary, as with atomics, pass skip_checks=["repeat"].'
    if changed := [finding.tensor for finding in verdict.findings if finding.kind == Kind.CHANGED_INPUT]:
        yield f"If the kernel may destroy those values, as in a workspace, pass may_overwrite={changed}."
    for finding in verdict.findings:
        is_argument = not re.search(r"^(output|result)|\.grad$", str(finding.tensor))
        if finding.kind == Kind.WRONG_VALUES and is_argument:
            yield f"{finding.tensor} is judged because the oracle writes it in place."
    if "graph" in verdict.failures and len(verdict.failures) == 1:
        yield 'If it need not work in a CUDA graph, pass skip_checks=["graph"].'
