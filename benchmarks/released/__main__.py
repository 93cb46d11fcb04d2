"""Write a reproducer for each fault in cases.yaml. Exits 1 if one does not fail, or gets no script."""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import yaml

from kernelgate.model.errors import NOTHING_JUDGED
from kernelgate.reproducers.order import REPORT, SCRIPT
from kernelgate.spec import lookup

HERE = Path(__file__).parent
SHOWN, LEFT_OUT = "a script shows it", "its package or its device is absent"


def faults() -> dict[str, str]:
    """Each fault's name, and a case that has it."""
    found: dict[str, str] = yaml.safe_load((HERE / "cases.yaml").read_text(encoding="utf-8"))
    return found


def spec_of(case: str) -> str:
    name = case.partition("/")[0]
    return f"{name}.yaml" if (HERE / f"{name}.yaml").exists() else name


def emulated(case: str, folder: Path) -> Path:
    """Writes a spec of the same name, whose implementation also runs on a CPU, in Triton's interpreter."""
    [original], name = lookup.find(spec_of(case), HERE), case.split("/")[1]
    implementation = yaml.safe_load(original.read_text(encoding="utf-8"))["implementations"][name] | {"emulate": True}
    if ".py:" in implementation["call"]:
        implementation["call"] = str(original.parent / implementation["call"])
    spec = {"version": 1, "extends": str(original), "implementations": {name: implementation}}
    (path := folder / original.name).write_text(yaml.safe_dump(spec), encoding="utf-8")
    return path


def outcome(case: str, folder: Path, emulate: bool = False) -> str:
    """The run's output goes to the folder too."""
    folder.mkdir(parents=True)
    spec = emulated(case, folder) if emulate else spec_of(case)
    command = [sys.executable, "-m", "kernelgate", "run", spec, "--case", case]
    with (folder / "run.log").open("wb") as log:
        run = subprocess.run([*command, "--save-failures", folder], cwd=HERE, stdout=log, stderr=log)
    if any(folder.glob(f"*/{SCRIPT}")):
        return SHOWN
    return {0: "IT PASSES", NOTHING_JUDGED: LEFT_OUT}.get(run.returncode, "NO SCRIPT")


def headline(report: Path) -> str:
    """The case may have failed for another cause than the one that it is named for."""
    return report.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new folder, which gets one for each fault")
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the faults' names")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--emulate", action="store_true", help="for Triton kernels, where there is no GPU")
    given = parser.parse_args()
    if given.output.exists():
        parser.error(f"{given.output} exists already")
    chosen = {name: case for name, case in faults().items() if re.search(given.only, name)}
    folders = [given.output.resolve() / re.sub(r"\W+", "-", name) for name in chosen]
    outcomes = []
    with ThreadPoolExecutor(given.jobs) as pool:
        runs = pool.map(partial(outcome, emulate=given.emulate), chosen.values(), folders)
        for name, folder, found in zip(chosen, folders, runs, strict=True):
            print(f"{name}: {found}", *map(headline, folder.glob(f"*/{REPORT}")), sep="\n    ", flush=True)
            outcomes.append(found)
    print(f"\n{outcomes.count(SHOWN)} of {len(outcomes)} have a script, and {outcomes.count(LEFT_OUT)} could not run")
    return int(SHOWN not in outcomes or not {SHOWN, LEFT_OUT}.issuperset(outcomes))


if __name__ == "__main__":
    sys.exit(main())
