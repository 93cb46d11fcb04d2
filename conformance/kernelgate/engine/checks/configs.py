"""Every config that a tuner would consider is right, and so is the call in which it tunes.

The other checks see each tuner's first config. Here each of the rest is launched alone, under each poison.
The tuners of one call change together, so the calls follow the longest list, and not the product of the lists.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from kernelgate.engine.calls import diagnose
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import FirstCall, Observation
from kernelgate.engine.differences import describe_difference, same_bits
from kernelgate.engine.evidence import grading
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.poison import HIGH, LOW, NAN
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import CallFailed, NotRun
from kernelgate.engine.tuning import other_sizes, triton_tuners
from kernelgate.engine.tuning.choices import Choice, Site, Way, together
from kernelgate.model.configs import Status, having, kernel_of
from kernelgate.model.errors import OracleError, abridged
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.tolerance.comparison import problems

_WRONG_CONFIG = "wrong_config"
_COLD = (
    "each config is right alone, but the call that tunes them is wrong. A tuner runs every config on the call's own "
    "tensors, so list one that the kernel adds to under `reset_to_zero`, and one that it updates under `restore_value`"
)


class _Trial(NamedTuple):
    launched: Choice
    flaw: Finding | None


def check(harness: Harness) -> Iterator[Finding]:
    tuning, journal = harness.tuning, harness.journal
    judge = _Judge(harness)
    if not journal.verdict.findings:
        tuning.outcomes |= dict.fromkeys((tuning.first or {}).values(), Status.PASSED)
    try:
        finding = next(filter(None, (_Sweep(each, judge).finding() for each in _passes(harness))), None)
    finally:
        harness.arena.planned = None
        tuning.publish()
    if finding:
        yield finding
        return
    if having(journal.verdict.configs, Status.FAILED) and having(journal.verdict.configs, Status.DEFERRED):
        journal.update(config=tuple(dict.fromkeys((tuning.first or {}).values())))  # the others may be right
    else:
        journal.update(config=())
    if tuning.pins:
        raise NotRun(f"{INCONCLUSIVE}: --config left the other configs out")
    if unjudged := having(journal.verdict.configs, Status.UNJUDGED):
        cause = "does the wrapper launch its tuner only once, and keep the result?"
        raise NotRun(f"{INCONCLUSIVE}: no call launched {abridged(unjudged, 3)}: {cause}")


def _passes(harness: Harness) -> Iterator[Harness]:
    """A wrapper may launch other kernels where no gradient is needed."""
    kernel = harness.kernel
    yield harness.with_kernel(kernel)
    is_right = harness.journal.verdict.grade() in (None, Grade.LIMITED)
    if kernel.passes and is_right and "grad" not in harness.plan.skip_checks and not harness.tuning.pins:
        yield harness.with_kernel(kernel.with_passes(replace(kernel.passes, wanted=(), mode=torch.no_grad)))


class _Sweep:
    def __init__(self, harness: Harness, judge: "_Judge") -> None:
        self.harness, self.tuning, self.judge = harness, harness.tuning, judge
        self.is_usual = not harness.kernel.passes or bool(harness.kernel.passes.wanted)
        self.trials: list[_Trial] = []
        self.sites: dict[Site, Choice] = {}  # each with the choices under which it was first launched
        self.passed: set[str] = set()
        self.good: Choice = {}  # the latest that passed

    def finding(self) -> Finding | None:
        tuning = self.tuning
        known = set() if self.is_usual else set(tuning.own_sites)
        first = self._try({})
        if not self.is_usual and known.issuperset(first.launched):
            return None
        if not tuning.pins:
            self._try_the_rest(known)
        failed = [trial for trial in self.trials if trial.flaw]
        for trial in failed:
            tuning.outcomes |= dict.fromkeys(self._suspects(trial), Status.FAILED)
        if not failed:
            return self._cold(first)
        # If all fail alike the config is not the cause, and other checks say what is.
        are_alike = len({trial.flaw and (trial.flaw.grade, trial.flaw.check) for trial in self.trials}) == 1
        known_grade = self.harness.journal.verdict.grade()
        if are_alike and first.flaw and known_grade and known_grade.rank <= first.flaw.grade.rank and not tuning.pins:
            return None
        # A failure that the first config shares may be waived, so one that it lacks comes first.
        usual = first.flaw and first.flaw.check

        def priority(trial: _Trial) -> tuple[object, ...]:
            assert trial.flaw
            return trial.flaw.grade.rank, trial.flaw.check == usual, len(self._suspects(trial)) or len(self.sites) + 1

        return self._blame(min(failed, key=priority))

    def _try_the_rest(self, done: set[Site]) -> None:
        """A config may lead the wrapper to launch yet another tuner."""
        while sites := [site for site in self.sites if site not in done]:
            base = self.sites[sites[0]]
            sites = [site for site in sites if self.sites[site] is base]
            done.update(sites)
            other_sizes.borrow(self.harness, sites)
            upstream = {site: name for site, name in base.items() if site not in sites}
            for choice in together(sites):
                self._try({**self.good, **upstream, **choice})
        # What failed in company, or was not launched in it, is tried alone.
        for site, base in list(self.sites.items()) if self.good else ():
            for name in site.usable:
                is_blamed = any(trial.flaw and self._suspects(trial) == [name] for trial in self.trials)
                if name not in self.passed and not is_blamed:
                    self._try({**(self.good if site in self.good else base), site: name})

    def _try(self, choice: Choice) -> _Trial:
        tuning = self.tuning
        self.judge.spoil_workspaces(self.harness)
        with tuning.choosing(choice):
            names = list(dict.fromkeys(tuning.chosen(site) for site in choice or tuning.first or ()))
            self.harness.journal.update(config=self._pins(names))
            flaw = self.judge.flaw(self.harness, f"a call with {abridged(names, 3)}")
            trial = _Trial(dict(tuning.launched), flaw)
        self.trials.append(trial)
        self.sites |= {site: trial.launched for site in trial.launched if site not in self.sites}
        tuning.own_sites |= dict.fromkeys(trial.launched)
        if not flaw:
            self.good = trial.launched
            self.passed.update(trial.launched.values())
            tuning.outcomes |= dict.fromkeys(trial.launched.values(), Status.PASSED)
        tuning.publish()
        return trial

    def _suspects(self, trial: _Trial) -> list[str]:
        """Those of its configs that have passed in no call."""
        passed = {each for other in self.trials if not other.flaw for each in other.launched.items()}
        return list(dict.fromkeys(name for site, name in trial.launched.items() if (site, name) not in passed))

    def _pins(self, names: list[str]) -> tuple[str, ...]:
        """`--config` is held to the first call, which has a backward pass."""
        return tuple(names) if self.is_usual else ()

    def _blame(self, trial: _Trial) -> Finding:
        assert trial.flaw
        launched = list(dict.fromkeys(trial.launched.values()))
        names = self._suspects(trial) or launched
        self.tuning.outcomes |= dict.fromkeys(names, Status.FAILED)
        unusual = [name for site, name in trial.launched.items() if name in names or name != site.usable[0]]
        self.harness.journal.update(config=self._pins(list(dict.fromkeys(unusual))))
        mode = "" if self.is_usual else " under torch.no_grad()"
        lines = [f"with {' and '.join(names)}{mode}, {trial.flaw.message}"]
        if not self._suspects(trial):
            lines.append("Each of those passes beside other configs, but each tuner chooses for itself.")
        for site, name in trial.launched.items():
            if name in names and name in site.borrowed:
                lines.append(
                    f"The tuner prunes {name} here, but may choose it at {site.borrowed[name]}, which has the same "
                    "key, and then keeps it. Add what it prunes by to its `key`."
                )
        kind = trial.flaw.kind if trial.flaw.origin else _WRONG_CONFIG
        kernel = kernel_of(names[0]) if names else None
        return replace(trial.flaw, check="configs", kind=kind, tensor=kernel, message="\n".join(lines))

    def _cold(self, first: _Trial) -> Finding | None:
        tuning = self.tuning
        if tuning.pins or not any(map(triton_tuners.would_tune, first.launched)):
            return None
        self.harness.journal.update(config=())
        with tuning.choosing({}, Way.COLD):
            flaw = self.judge.flaw_of_one_call(self.harness, "a call that tunes")
        return flaw and replace(flaw, check="configs", kind="wrong_while_tuning", message=f"{_COLD}\n{flaw.message}")


class _Judge:
    """Of calls on the case's data. The `check` of a flaw is the one that would fail if its config came first."""

    def __init__(self, harness: Harness) -> None:
        self.first = harness.first
        self.declared: list[Reference] = [*filter(None, [harness.declared])]  # the precisions that are advised
        self.seeks_evidence = harness.journal.verdict.grade("accuracy") is not Grade.WRONG

    def spoil_workspaces(self, harness: Harness) -> None:
        """No poison reaches a buffer that the wrapper keeps, so the last config's right values would fill any gaps."""
        harness.journal.update(config=())
        other = harness.baseline.on_other_data[0].seen
        try:
            self._call(harness, "a call on other data", other.poison.byte, data=other.data)
        except CallFailed as error:
            self._of_error(harness, error)

    def flaw(self, harness: Harness, label: str) -> Finding | None:
        try:
            calls = [self._call(harness, label, NAN)]
            calls += [self._call(harness, label, poison, calls[0]) for poison in (HIGH, LOW)]
        except CallFailed as error:
            return self._of_error(harness, error)
        distinct = [seen for seen in calls[1:] if seen.copies is not calls[0].copies]
        if damage := next(filter(None, (self._damage(harness, seen) for seen in calls)), None):
            return damage
        if distinct and (text := diagnose.describe_poisoned(harness, calls[0], distinct[0])):
            return Finding("unwritten", Kind.DEPENDS_ON_POISON, None, text, outputs=calls[0].copies)
        flaws = [flaw for seen in (calls[0], *distinct) if (flaw := self._of_values(harness, seen))]
        if not flaws and distinct and self.first.bitwise:
            text = describe_difference(distinct[0].copies, calls[0].copies, self.first.reference.masks)
            return Finding(
                "repeat", Kind.VARYING, None, f"its bits vary, within the tolerance\n{text}", grade=Grade.LIMITED
            )
        return min(flaws, key=lambda flaw: flaw.grade.rank, default=None)

    def flaw_of_one_call(self, harness: Harness, label: str) -> Finding | None:
        try:
            seen = self._call(harness, label, NAN)
        except CallFailed as error:
            return self._of_error(harness, error)
        return self._damage(harness, seen) or self._of_values(harness, seen)

    def _call(
        self, harness: Harness, label: str, poison: int, like: Observation | None = None, data: Draw | None = None
    ) -> Observation:
        """A result with the bits of the one that it is `like` shares its copies, to save memory."""
        harness.arena.planned = None  # a plan step is made under the same configs
        seen = replace(harness.call(data or harness.data, label, harness.poison(poison)), live_outputs={})
        if seen.damage:  # a buffer whose guards stay damaged would count against the next config too
            harness.device.kept_buffers = []
        is_alike = like and same_bits(seen.copies, like.copies, self.first.reference.masks)
        return replace(seen, copies=like.copies) if like and is_alike else seen

    def _of_error(self, harness: Harness, error: CallFailed) -> Finding:
        if harness.device.has_faulted():
            raise error
        return error.finding("run")

    def _damage(self, harness: Harness, seen: Observation) -> Finding | None:
        return next((finding for finding in seen.damage if finding.check not in harness.plan.skip_checks), None)

    def _of_values(self, harness: Harness, seen: Observation) -> Finding | None:
        first = self.first
        seen = replace(seen, copies=first.seen.copies | seen.copies)
        is_first = same_bits(seen.copies, first.seen.copies, first.reference.masks)
        results = first.comparisons if is_first else first.reference.judge(seen.copies)
        if not (text := problems(results)):
            return None
        flaw = Finding("accuracy", Kind.WRONG_VALUES, None, text, outputs=seen.copies)
        if is_first:
            return replace(flaw, grade=harness.journal.verdict.grade("accuracy") or Grade.WRONG)
        if all(result.only_drops_nan for result in results.values() if result.problem):
            return replace(flaw, grade=Grade.LIMITED)
        if any(not problems(reference.judge(seen.copies)) for reference in self.declared):
            return replace(flaw, grade=Grade.IMPRECISE)
        explanation = None
        if self.seeks_evidence:
            other = harness.with_kernel(harness.kernel)
            other.first = FirstCall(seen, first.reference, results, first.bitwise)
            other.baseline = replace(harness.baseline, reruns=())
            with suppress(OracleError):
                explanation = grading.explain(other)
        if not explanation:
            self.seeks_evidence = False  # the check's grade is `wrong` whatever the others show
            return flaw
        self.declared += filter(None, [explanation.declared])
        return replace(flaw, message="\n  ".join([text, *explanation.lines]), grade=Grade.IMPRECISE)
