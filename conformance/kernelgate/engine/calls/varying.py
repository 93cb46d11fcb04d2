"""Tell bits that vary within the tolerance, as with atomics, from results that are sometimes wrong."""

from contextlib import suppress
from dataclasses import replace

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.oracle.reference import Reference
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.tolerance.comparison import has_judged_any, problems


def within_the_tolerance(harness: Harness, declared: Reference | None) -> Finding | None:
    """A `limited` finding, if the shared calls show only that bits vary, and the oracle accepts each result.

    An `imprecise` kernel is judged by the precision that it is told to declare.
    """
    first, causes = harness.first, harness.baseline.causes
    is_right = declared or not harness.journal.verdict.findings
    is_only_varying = is_right and [cause.kind for cause in causes] == [Kind.VARYING]
    if not (first.bitwise and is_only_varying and has_judged_any(first.comparisons)):
        return None
    harness.journal.engine_stage("judging results that vary")
    results = [causes[0].outputs or {}, *(seen.copies for seen in harness.baseline.reruns)]
    with suppress(OracleError):
        reference = declared or harness.reference_for(harness.data)
        if not any(problems(reference.judge(outputs)) for outputs in results):
            headline, _, rest = causes[0].message.partition("\n")
            return replace(causes[0], message=f"{headline}, within the tolerance\n{rest}", grade=Grade.LIMITED)
    return None
