"""Whether an implementation's cases, taken together, compared anything. `run` and the gate share this.

A single case may rightly judge nothing, as an empty one does. A whole spec may not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelgate.cases.expansion import Case
from kernelgate.model.errors import counted


class Tally:
    """The elements of each output that one implementation's cases judged."""

    def __init__(self) -> None:
        self.judged: Counter[str] = Counter()
        self.reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)  # why a case judged none of an output
        self.has_answer = False
        self.has_uncounted_answer = False  # from a kernelgate that did not count elements

    def add(self, properties: Mapping[str, str]) -> None:
        """From a case's JUnit properties."""
        counts = judged_elements(properties)
        for output, count in counts.items():
            self.judged[output] += count
            if not count:
                self.reasons[output][properties.get(f"output.{output}.unjudged", "no reason is given")] += 1
        if properties.get("digest"):  # the kernel gave outputs of the right form
            self.has_answer = True
            self.has_uncounted_answer |= not counts

    def problems(self, never_present: Mapping[str, str], due: Iterable[str] = ()) -> Iterator[str]:
        """A line for each output of which nothing was judged.

        `never_present` is from `absent_outputs`. The outputs that are `due` must have been met in some case.
        """
        if not self.has_answer or self.has_uncounted_answer:
            return
        for output, reasons in self.reasons.items():
            if not self.judged[output]:
                causes = "; ".join(f"in {counted(count)}, {reason}" for reason, count in reasons.items())
                yield f"no element of {output} was judged: {causes}"
        for output, cause in never_present.items():
            yield f"no element of {output} was judged: {cause}"
        for output in due:
            if output not in self.judged:
                yield f"no element of {output} was judged: no case that has it gave an answer"


def judged_elements(properties: Mapping[str, str]) -> dict[str, int]:
    return {
        name.removeprefix("output.").removesuffix(".judged"): int(value) if value.isdecimal() else 0
        for name, value in properties.items()
        if name.endswith(".judged") and name.startswith("output.")
    }


def absent_outputs(cases: Sequence[Case]) -> dict[str, str]:
    """The outputs that none of an implementation's cases has, each with the cause."""
    spec = cases[0].spec.variants[cases[0].implementation]
    absent = {}
    for name, output in spec.outputs.items():
        conditions = [tensor.when for tensor in (output, spec.inputs.get(name)) if tensor and tensor.when]
        if not output.scratch and not any(case.meets(*conditions) for case in cases):
            absent[name] = (
                f"`when: {conditions[0].text}` ({conditions[0].place}) is false in every case; "
                f"mend it, or remove the output with `{name}: null` in a spec that extends this one"
            )
    return absent


def outputs_with_a_rule(case: Case) -> list[str]:
    """Of its spec."""
    return [name for name, output in case.spec.outputs.items() if output.tolerance != {} and not output.scratch]


def by_implementation(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """Under names such as `rope/cuda`."""
    groups: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        groups[f"{case.spec.name}/{case.implementation}"].append(case)
    return groups
