"""A case's JUnit properties. All of them are per case, since xdist drops those of a whole suite."""

from collections.abc import Iterable, Iterator

from kernelgate.cases.expansion import Case
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.model.errors import printable
from kernelgate.model.verdict import REPORT_VERSION, Verdict
from kernelgate.plugin.options import Options
from kernelgate.report.failures import capped
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import CHECKS, SANITIZERS


def properties(case: Case, verdict: Verdict, plan: Plan | None, options: Options) -> Iterator[tuple[str, str]]:
    yield from {
        "case": case.id,
        "device": verdict.device,
        "device_type": case.device,
        "evidence": verdict.evidence,
        "checks": _listed(verdict.checks),
        "failed_checks": _listed(verdict.failures),
        "seed": str(options.settings.seed),
        "digest": verdict.digest,
        "report_version": str(REPORT_VERSION),
        "build_id": printable(options.build_id),
        "definition": fingerprint(plan) if plan else "",
        "helpers": helpers_fingerprint(plan) if plan else "",
    }.items()
    if options.manifests:
        yield from options.manifests.properties(case)
    if verdict.margin is not None:
        yield "margin", _figure(verdict.margin)
    if verdict.closest:
        yield "closest", verdict.closest
    if fault := verdict.fault(case.id):
        yield "cause", fault.cause
        for check in _listed(verdict.failures).split(",")[1:]:
            if further := verdict.fault(case.id, check):
                yield f"cause.{check}", further.cause
        yield "elements", str(plan.most_elements if plan else 0)
    if verdict.evidence == "rejected":
        yield "refusal", capped(printable(verdict.refusal))
    if plan and plan.backward:
        yield "backward", plan.backward
    if verdict.left_out and verdict.skip:
        yield "left_out", ",".join(verdict.left_out)
    if verdict.stand_in:
        yield "stand_in", printable(verdict.stand_in)
        yield "stand_in.judged", str(verdict.is_shape_judged).lower()
    if verdict.kernels:
        yield "kernels", printable(" ".join(name.replace(" ", "") for name in verdict.kernels))
    if verdict.after:
        yield "after", printable("\n".join(verdict.after))
    yield from ((f"not_run.{check}", capped(printable(reason))) for check, reason in verdict.not_run.items())
    for output, figures in verdict.figures.items():
        yield from ((f"output.{output}.{name}", _figure(value)) for name, value in figures.items())
    for output, judged in verdict.judged.items():
        yield f"output.{output}.judged", str(judged.elements)
        if judged.why_none:
            yield f"output.{output}.unjudged", judged.why_none
    if verdict.timing and not verdict.failures:
        yield from ((f"time.{name}", _figure(value)) for name, value in verdict.timing._asdict().items())
    yield from ((f"error_map.{name}", text) for name, text in verdict.error_maps.items())
    yield from ((f"version.{name}", version) for name, version in verdict.versions.items())


def _listed(checks: Iterable[str]) -> str:
    return ",".join(sorted(checks, key=(CHECKS + SANITIZERS).index))


def _figure(value: float) -> str:
    return f"{value:.10g}"
