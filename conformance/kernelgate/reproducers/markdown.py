"""The report on a fault, ready to paste into the tracker of the kernel's library. This module imports no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelgate.model.errors import first_line, printable
from kernelgate.model.findings import Grade
from kernelgate.report.failures import capped
from kernelgate.reproducers.order import REPORT, SCRIPT, Order

_MEANINGS = {
    Grade.WRONG: "a wrong answer, damage or a crash",
    Grade.IMPRECISE: "the right formula, in less precision than was declared",
    Grade.LIMITED: "right answers, from a kernel that lacks something",
}
_MOST_PRINTED = 30  # lines


@dataclass(frozen=True)
class Offer:
    """A script that has been run, and has shown the fault."""

    text: str
    printed: str
    notes: list[str] = field(default_factory=list)  # in Markdown
    formula: str = ""  # the oracle's source
    versions: Mapping[str, str] = field(default_factory=dict)  # of the packages that it imports


def code(text: str) -> str:
    """Inline, whatever it holds."""
    text = " ".join(printable(text).split())
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _block(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{printable(text).rstrip()}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def write_report(order: Order, offer: Offer | str) -> None:
    """In place of an offer, the reason why there is none."""
    verdict, finding = order.verdict, order.verdict.first_finding()
    assert finding
    parts = [f"# {code(order.kernel)}: {code(first_line(finding.message))}"]
    parts += [
        f"The check {code(finding.check)} fails, with the grade {code(finding.grade)}: {_MEANINGS[finding.grade]}."
    ]
    parts += [_block(capped(finding.message))]
    if verdict.after:
        parts += ["It passes alone, and fails in a process that has first made other calls."]
    if verdict.config and finding.check in ("accuracy", "configs", "run"):
        parts += [f"It fails with the config {' and '.join(map(code, verdict.config))}."]
    parts += ["## To reproduce", *(_to_reproduce(offer) if isinstance(offer, Offer) else _no_script(offer))]

    versions = verdict.versions | dict(offer.versions if isinstance(offer, Offer) else {})
    device = verdict.device + " (emulated: the kernel's source ran on a CPU)" * (verdict.evidence == "emulated")
    rows = {"device": device, **versions, **({"case": order.case} if order.case else {})}
    parts += ["## Environment", "\n".join(f"- {code(name).strip('`')}: {code(value)}" for name, value in rows.items())]
    (order.folder / REPORT).write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _no_script(reason: str) -> list[str]:
    return ["There is no script for this fault:", _block(capped(reason))]


def _to_reproduce(offer: Offer) -> list[str]:
    parts = [f"Save this as `{SCRIPT}`. It exits with 1 while the fault is there, and with 0 once it is mended."]
    parts += [*offer.notes, _block(offer.text, "python")]
    parts += ["It prints:", _block(capped("\n".join(offer.printed.splitlines()[-_MOST_PRINTED:])))]
    if offer.formula:
        parts += ["The expected values come from this formula. Any limits allow for rounding:"]
        parts += [_block(offer.formula, "python")]
    return parts
