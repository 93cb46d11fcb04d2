"""Find the faults that every case of an implementation lets through."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from kernelgate.audit.attempts import Attempt, Subject
from kernelgate.audit.faults import FAULTS, INNER_FAULTS, ZEROS, Fault, InnerFault
from kernelgate.engine import Skip
from kernelgate.model.errors import OracleError, counted
from kernelgate.spec.plans import Plan
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import root_of

_TRIES = 6  # cases in which a fault inside the computation changed nothing, after which it is taken not to apply


class Target(NamedTuple):
    output: str
    dtype: torch.dtype
    fault: Fault | InnerFault


@dataclass
class Findings:
    stopped: set[Target] = field(default_factory=set)
    passed: dict[Target, Attempt] = field(default_factory=dict)  # those that changed something, and no case stopped
    outputs: dict[str, None] = field(default_factory=dict)

    def _stopped_in_some_dtype(self, output: str, fault: Fault | InnerFault) -> bool:
        return any((target.output, target.fault) == (output, fault) for target in self.stopped)

    def _surviving(self) -> dict[tuple[str, Fault | InnerFault], Attempt]:
        return {(o, f): attempt for (o, _, f), attempt in self.passed.items() if not self._stopped_in_some_dtype(o, f)}

    def survivors(self) -> list[str]:
        found = self._surviving().items()
        return [f"{fault.name}, in {output}; {attempt.remedy} would stop it" for (output, fault), attempt in found]

    def advice(self) -> list[str]:
        lines = [
            f"{fault.name}, in {output}, passes every {name_of(dtype)} case; {attempt.remedy} would stop it"
            for (output, dtype, fault), attempt in self.passed.items()
            if self._stopped_in_some_dtype(output, fault)
        ]
        for name in self.outputs:
            attempts = [attempt for (output, _), attempt in self._surviving().items() if output == name]
            if count := sum(attempt.auto_stops_it() for attempt in attempts):
                count += sum(attempt.remedy == "`auto`" for attempt in attempts)
                survivors = counted(len(attempts), "survivor")
                lines.append(f"`tolerance: auto` would stop {count} of the {survivors} in {name}")
        changed = {target.output for target in (*self.stopped, *self.passed) if target.fault is ZEROS}
        return lines + [f"{name} is zero or empty in every case" for name in self.outputs if name not in changed]

    @property
    def count(self) -> int:
        return len({(output, fault) for output, _, fault in (*self.stopped, *self.passed)})


def find(plans: Sequence[Plan], seed: int) -> Findings:
    """Small cases go first, and a case runs only while some fault that suits its outputs has not been stopped."""
    findings, idle = Findings(), Counter[Target]()

    def not_yet_stopped(outputs: Iterable[tuple[str, torch.dtype]]) -> list[Target]:
        targets = (Target(name, dtype, fault) for name, dtype in outputs for fault in (*FAULTS, *INNER_FAULTS))
        open_ones = [t for t in targets if t in findings.passed or (t not in findings.stopped and idle[t] < _TRIES)]
        return [target for target in open_ones if target.fault.suits(_real(target.dtype))]

    for plan in sorted(plans, key=lambda plan: plan.declared_bytes):
        outputs = {name: output for name, output in plan.outputs.items() if output}
        declared = {name: (plan.inputs.get(name) or output).dtype or output.dtype for name, output in outputs.items()}
        findings.outputs |= dict.fromkeys(declared)
        if all(declared.values()) and not not_yet_stopped(
            (name, getattr(torch, str(dtype))) for name, dtype in declared.items()
        ):
            continue
        try:
            subject = Subject(plan, seed)
            for target in not_yet_stopped(tensors := _representatives(subject)):
                name = tensors[target.output, target.dtype]
                if (attempt := subject.attempt(name, target.fault)) and attempt.stopped:
                    findings.stopped.add(target)
                    findings.passed.pop(target, None)
                elif attempt:
                    findings.passed.setdefault(target, attempt)
                elif isinstance(fault := target.fault, InnerFault) and subject.right[name].numel():
                    idle[target] += 1 if subject.can_have(name, fault) else _TRIES
        except (OracleError, Skip, MemoryError) as error:
            raise OracleError(f"{plan.id} could not be audited: {error}") from None
    return findings


def _representatives(subject: Subject) -> dict[tuple[str, torch.dtype], str]:
    """For each output and dtype, the tensor to spoil. A list has one rule, so its largest tensor stands for all."""
    items = subject.reference.plan.items_in_place
    by_size = sorted(subject.right, key=lambda name: subject.right[name].numel() if name in items else 0)
    return {(root_of(name) if name in items else name, subject.right[name].dtype): name for name in by_size}


def _real(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype
