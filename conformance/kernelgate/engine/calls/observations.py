"""What calls of a kernel showed. These records are frozen, and reading one never calls the kernel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from kernelgate.engine.differences import Outputs, describe_difference, same_bits
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.poison import Poison
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import NotRun
from kernelgate.engine.usercode.binding import AlsoReturned
from kernelgate.model.findings import Finding
from kernelgate.spec.plans import Function
from kernelgate.tolerance.comparison import Comparison, problems


@dataclass(frozen=True, eq=False)
class Observation:
    """One finished call."""

    data: Draw
    poison: Poison
    copies: Outputs  # dense copies of the outputs, which no later call can change
    live_outputs: Outputs  # the tensors that the kernel wrote. Empty in the baseline, to free their memory
    also_returned: tuple[AlsoReturned, ...]  # copies of what it returned beside writing an output of that form
    damage: tuple[Finding, ...]  # writes that the kernel had no right to make
    settings_changed: tuple[str, ...]  # in words, the global settings that it left changed; they have been restored
    seconds: float  # from loading the inputs to the end of the kernel's work
    seconds_waited: float  # the part of that which the host spent waiting for the device
    emulated: bool

    def wrong_returns(self, reference: Reference) -> Iterator[tuple[str, Tensor, str]]:
        """A kernel that writes an output in place may also return it. Callers use either, so the two must agree.

        For each returned tensor that does not: the output that it stands for, itself, and how they differ.
        """
        for names, tensor in self.also_returned:
            # An exchange returns what an input held before it was overwritten.
            rightly = [{name: each[name]} for each in (self.copies, self.data.inputs) for name in names if name in each]
            if not any(same_bits(dict.fromkeys(right, tensor), right, reference.masks) for right in rightly):
                name, mend = names[0], "If that is another result, list it under `outputs`."
                what = "another tensor of its shape and dtype, with other values"
                how = describe_difference({name: tensor}, rightly[0], reference.masks)
                yield name, tensor, f"the kernel writes {name}, but returns {what}\n{how}\n{mend}"


class Difference(NamedTuple):
    """How a call's outputs differ from what they should be."""

    text: str
    outputs: Outputs

    def finding(self, check: str, kind: str, headline: str) -> Finding:
        return Finding(check, kind, None, f"{headline}\n{self.text}", outputs=self.outputs)


@dataclass(frozen=True, eq=False)
class FirstCall:
    """The kernel's very first call on the case's data, judged by the oracle. Later calls are compared with it."""

    seen: Observation
    reference: Reference
    comparisons: Mapping[str, Comparison]
    bitwise: bool  # whether later calls must give the same bits, or only meet the tolerance

    def find_difference(self, now: Observation, earlier: Observation) -> Difference | None:
        """For two calls on the case's data. If bits may vary, they differ when just one meets the tolerance."""
        if now.copies is earlier.copies:
            return None
        if self.bitwise:
            text = describe_difference(now.copies, earlier.copies, self.reference.masks)
        else:
            problem_now, problem_earlier = self._problems(now), self._problems(earlier)
            text = None if problem_now and problem_earlier else problem_now or problem_earlier
        later = earlier if now.copies is self.seen.copies else now
        return Difference(text, later.copies) if text else None

    def _problems(self, seen: Observation) -> str | None:
        """An output that has the first call's bits, as most do, needs no second judging."""
        first = self.seen.copies
        if same_bits(seen.copies, first, {}):
            return problems(self.comparisons)
        same = [name for name, got in seen.copies.items() if same_bits({name: got}, first, {})]
        return problems(self.reference.judge(seen.copies, known={name: self.comparisons[name] for name in same}))


@dataclass(frozen=True, eq=False)
class OtherCall:
    """A plain call on other data. The oracle sees that data only if the kernel's bits may vary."""

    seen: Observation
    first: FirstCall
    reference: Reference | None

    @property
    def can_be_compared(self) -> bool:
        return self.reference is not None or self._steady_outputs().keys() == self.seen.copies.keys()

    def find_difference(self, now: Observation) -> Difference | None:
        """For a later call on the same data."""
        if self.reference:
            if same_bits(now.copies, self.seen.copies, {}):
                return None
            text = problems(self.reference.judge(now.copies))
            was_wrong_already = text and problems(self.reference.judge(self.seen.copies))
            return Difference(text, {}) if text and not was_wrong_already else None
        steady = self._steady_outputs()
        text = describe_difference({name: now.copies[name] for name in steady}, steady, self.first.reference.masks)
        return Difference(text, {}) if text else None

    def _steady_outputs(self) -> Outputs:
        """Those whose bits must not change. A computed mask does not carry over to other data."""
        plans = self.first.reference.outputs if self.first.bitwise else {}
        return {name: self.seen.copies[name] for name, plan in plans.items() if not isinstance(plan.ignore, Function)}


@dataclass(frozen=True, eq=False)
class Baseline:
    """The calls that follow the first in every case, and what they showed. See baseline.py."""

    on_other_data: tuple[OtherCall, ...]
    reruns: tuple[Observation, ...]  # on the case's data
    damage: tuple[Finding, ...]  # from all these calls and the first
    causes: tuple[Finding, ...]  # why the results vary; empty if they do not
    overwritten: str | None  # how a result that the kernel returned was changed by later calls, if it was
    holds_results: bool  # whether the kernel may hold on to the memory of that result

    @property
    def shares_an_object(self) -> bool:
        """Whether drawing any other case may point one of this case's objects at that case."""
        return any(other.seen.data.has_rebound_objects for other in self.on_other_data)

    def findings(self, check: str) -> list[Finding]:
        return [finding for finding in (*self.damage, *self.causes) if finding.check == check]

    def require_no_stray_write(self) -> None:
        """Call this before calls whose memory has no guards, where a stray write could reach anything."""
        if any(finding.check == "bounds" for finding in self.damage):
            raise NotRun("it writes outside its tensors")

    def require_steady(self) -> None:
        """Call this before reporting a difference: it proves nothing new if even plain calls vary."""
        if self.causes:
            raise NotRun("its results vary even in plain calls")
