"""Give an earlier release's testcase the properties that today's have. Nothing else reads a report's messages.

What a release never measured stays empty, such as the counts of judged elements in 0.1.0, or `sources` in 0.2.0.
"""

from kernelgate.model import catalog
from kernelgate.model.errors import first_line
from kernelgate.model.records import Omission
from kernelgate.report.properties import VERSION


def upgraded(properties: dict[str, str], message: str) -> dict[str, str]:
    """Raises ValueError for a later format."""
    if (version := properties["report_version"]) != VERSION:
        raise ValueError(f"its format is version {version!r}, and this kernelgate reads {VERSION}")
    # Before 0.3.0, a case that reached no device named no release.
    if catalog.release_numbers(properties.get("version.kernelgate", "")) < (0, 3, 0):
        return _new_in_0_3(properties, message) | properties
    return properties


def _new_in_0_3(properties: dict[str, str], message: str) -> dict[str, str]:
    omissions = [
        f"{name.removeprefix('not_run.')}={Omission.of(reason, properties.get('device_type', ''))}"
        for name, reason in properties.items()
        if name.startswith("not_run.")
    ]
    added = {"omissions": ",".join(omissions)}
    titles = {f"failure.{check}": check for check in properties.get("failed_checks", "").split(",") if check}
    for name, title in (titles | {"error": "error"}).items():
        if section := message.partition(f"\n\n{title}:\n  ")[2]:
            added[name] = first_line(section)
    return added
