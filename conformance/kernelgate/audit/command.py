"""`kernelgate audit`."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from kernelgate.audit import survivors
from kernelgate.audit.coverage import blind_spots
from kernelgate.errors import counted, printable
from kernelgate.spec import loading
from kernelgate.spec.cases import expand
from kernelgate.spec.loading import Spec
from kernelgate.spec.model import Implementation
from kernelgate.spec.plans import Function


def audit(specs: Iterable[Spec], seed: int) -> bool:
    """Print what each implementation's cases would let through. True if a fault survives."""
    survived = False
    for spec in specs:
        for warning in spec.warnings:
            print(printable(f"warning: {warning}"))
        every = [case for case in expand(_with_stand_ins(spec)) if not case.large]
        if not every:
            print(f"{spec.name}: nothing to audit, since all its grids are large")
        for name, group in itertools.groupby(every, lambda case: case.implementation):
            cases = list(group)
            plans = [case.plan() for case in cases]
            findings = survivors.find(plans, seed)
            found = findings.survivors()
            survived |= bool(found)
            title = f"{spec.name}/{name}" if spec.implementations else spec.name
            stopped = f"{findings.count - len(found)} of {counted(findings.count, 'fault')}"
            lines = [f"{title}: its {counted(len(cases))} would stop {stopped}"]
            lines += [f"  SURVIVES: {line}" for line in found]
            lines += [f"  advice: {line}" for line in (*findings.advice(), *blind_spots(cases, plans))]
            print(printable("\n".join(lines)), flush=True)
    return survived


def _with_stand_ins(spec: Spec) -> Spec:
    """A spec can be audited before its kernel is written. No call is made, so any name will do."""
    own: dict[str, Implementation] = spec.implementations or {"any": loading.candidate("any:any", spec.path.parent)}
    changed = {name: i.model_copy(update={"call": Function("any", "any", i.place())}) for name, i in own.items()}
    return replace(spec, implementations=changed)
