"""What an implementation's earlier failures have taught. It saves work, and never decides whether a case fails."""

import math
from collections import Counter
from dataclasses import dataclass, field

from kernelgate.model.faults import Symptom
from kernelgate.model.verdict import Verdict
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import varied

_LATELY = 8  # cases
_FLAKES = 3


@dataclass
class KnownFaults:
    fail_alone: set[Symptom | None] = field(default_factory=set)
    flakes: Counter[Symptom | None] = field(default_factory=Counter)  # failures that did not come back
    fatal_larger_shapes: list[object] = field(default_factory=list)  # the values of those that ended a worker
    cases_since_memory_fault: float = math.inf
    _smallest_explained: dict[object, tuple[int, int, str]] = field(default_factory=dict)  # by output and dtypes

    @property
    def expects_a_memory_fault(self) -> bool:
        return self.cases_since_memory_fault < _LATELY

    def is_settled(self, symptom: Symptom | None) -> bool:
        """Whether running such a failure alone would teach nothing new."""
        return symptom in self.fail_alone or self.flakes[symptom] >= _FLAKES

    def explained_outputs(self, plan: Plan) -> frozenset[str]:
        """Those whose wrong values were explained in a smaller case. Summaries show a fault's smallest case."""
        smallest = self._smallest_explained
        keys = [(name, plan.dtypes) for name in (*plan.outputs, *plan.derived)] if smallest else []
        return frozenset(key[0] for key in keys if key in smallest and smallest[key] < _size(plan))

    def note_explained(self, plan: Plan, verdict: Verdict) -> None:
        if finding := verdict.first_finding("accuracy"):
            key = finding.tensor, plan.dtypes
            self._smallest_explained[key] = min(self._smallest_explained.get(key, _size(plan)), _size(plan))


def _size(plan: Plan) -> tuple[int, int, str]:
    return len(varied(plan.values)), plan.most_elements, plan.id
