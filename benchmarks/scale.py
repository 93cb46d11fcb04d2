"""Time and memory of collecting and of the gate, for 20,000 W4A4 cases and for ten times that. Needs no GPU."""

import re
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from pathlib import Path

from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.spec import loading

SPEC = """
version: 1
extends: w4a4_matmul
grids:
  {removed}
  many:
    axes:
      rows: {rows}
      n: {columns}
      k: [64, 128, 192, 256, 320]
      dtype: [bfloat16, float16]
"""


def kernelgate(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and the peak of memory in MiB."""
    start, peak = time.monotonic(), 0.0
    process = subprocess.Popen([sys.executable, "-m", "kernelgate", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_of(process.pid))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"kernelgate {' '.join(arguments)} failed")
    return time.monotonic() - start, peak


def memory_of(pid: int) -> float:
    """In MiB, of a process and all that it started. A page that several processes share is divided among them."""
    try:
        own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:  # it has just ended
        return 0
    return sum(map(int, own)) / 1024 + sum(memory_of(int(child)) for child in children)


def measured(folder: Path, *arguments: str) -> str:
    least, (seconds, memory), most = sorted(kernelgate(folder, *arguments) for _ in range(3))
    return f"{seconds:.1f} s ({least[0]:.1f} to {most[0]:.1f}), {memory:,.0f} MiB"


def write_report(folder: Path) -> None:
    """Run one case, and give every case its result: running them all would take hours."""
    cases = expand(loading.load(folder / "many.yaml"))
    kernelgate(folder, "run", "many.yaml", "--case", cases[0].id, "--junitxml=one.xml")
    [testcase] = ET.parse(folder / "one.xml").iter("testcase")
    template = ET.tostring(testcase, encoding="unicode")
    own = fingerprint(cases[0].plan())
    with (folder / "report.xml").open("w") as report:
        report.write("<testsuite>")
        report.writelines(template.replace(cases[0].id, c.id).replace(own, fingerprint(c.plan())) for c in cases)
        report.write("</testsuite>")


def main() -> None:
    removed = "\n  ".join(f"{name}: null" for name in loading.load(loading.BUNDLED / "w4a4_matmul.yaml").grids)
    for rows in map(int, sys.argv[1:] or (20, 200)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            spec = SPEC.format(removed=removed, rows=list(range(1, rows + 1)), columns=list(range(1, 101)))
            (folder / "many.yaml").write_text(spec)
            (folder / "policy.yaml").write_text("version: 1\nspecs: [many.yaml]\nevidence: emulated\n")
            collecting = measured(folder, "run", "many.yaml", "--collect-only", "-qq")
            write_report(folder)
            gate = measured(folder, "gate", "report.xml", "--policy", "policy.yaml")
        print(f"{rows * 1000:,} cases: collecting {collecting}; the gate {gate}", flush=True)


if __name__ == "__main__":
    main()
