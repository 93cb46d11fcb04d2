"""Time every interface, small and large, passing and failing, in one checkout or in several side by side.

Only documented commands are used, so a `git worktree` of any release will do. Work that needs a GPU is left out where
there is none. The specs run on a GPU if there is one.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.interfaces.checks import CHECKS

HERE = Path(__file__).resolve().parent
SPEC = HERE / "spec.yaml"
_COPIES = 125  # of the small grid's 160 results, in a large report


@dataclass(frozen=True)
class Checkout:
    root: Path
    folder: Path  # for the files that its commands write
    limit: float  # seconds

    def python(self, *arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> tuple[float, str]:
        """The seconds that it took, and what it printed."""
        paths = [self.root / "conformance", HERE.parents[1], os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        result = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=self.limit
        )
        if result.returncode not in statuses:
            sys.exit(f"{' '.join(command)} gave {result.returncode}\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        return time.perf_counter() - start, result.stdout

    def seconds(self, *arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> float:
        return self.python("-m", "kernelgate", *arguments, statuses=statuses)[0]

    def report(self, is_large: bool) -> Path:
        """Of the small grid, half of which fails. The large one has each result many times, as reruns would."""
        if not (small := self.folder / "small.xml").exists():
            self.seconds("run", SPEC, "--case", "*/small/*", f"--junitxml={small}", statuses=(1,))
            (self.folder / "large").mkdir()
            for number in range(_COPIES):
                shutil.copy(small, self.folder / "large" / f"{number}.xml")
        return self.folder / "large" if is_large else small


Work = Callable[[Checkout], str]


def check(name: str) -> Work:
    return lambda checkout: checkout.python("-m", "benchmarks.interfaces.checks", name)[1].strip()


def command(*arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> Work:
    return lambda checkout: f"{checkout.seconds(*arguments, statuses=statuses):.1f} s"


def each_case(spec: str | Path, cases: str, fails: bool = False) -> Work:
    """From the time between the results, so that starting up is left out."""

    def work(checkout: Checkout) -> str:
        arguments = ("-m", "kernelgate", "run", spec, "--case", cases, "-p", "benchmarks.interfaces.pace")
        seconds, printed = checkout.python(*arguments, statuses=(int(fails),))
        return f"{re.findall('pace: (.*)', printed)[-1]}; {seconds:.1f} s in all"

    return work


def reading(name: str, is_large: bool) -> Work:
    def work(checkout: Checkout) -> str:
        report, policy = checkout.report(is_large), checkout.folder / "policy.yaml"
        policy.write_text(f"version: 1\nspecs: [{SPEC}]\ncases: '*/small/*'\nevidence: emulated\n")
        options: dict[str, tuple[str | Path, ...]] = {
            "gate": ("--policy", policy),
            "diff": (report,),
            "report": ("--output", checkout.folder / "page.html"),
        }
        return f"{checkout.seconds(name, report, *options[name], statuses=(int(name == 'gate'),)):.1f} s"

    return work


def exploring(implementation: str) -> Work:
    def work(checkout: Checkout) -> str:
        arguments = ("-m", "kernelgate", "explore", SPEC, "--case", f"*/{implementation}/*", "--time=5")
        seconds, printed = checkout.python(*arguments, statuses=(int(implementation == "wrong"),))
        return f"{re.findall('[0-9,]+ cases? judged', printed)[0]} in {seconds:.1f} s"

    return work


WORK: dict[str, Work] = {
    **{f"check, {name}": check(name) for name in CHECKS},
    "run, small cases that pass": each_case(SPEC, "*/right/small/*"),
    "run, small cases that fail": each_case(SPEC, "*/wrong/small/*", fails=True),
    "run, a large case that passes": command("run", SPEC, "--case", "*/right/large/*"),
    "run, a large case that fails": command("run", SPEC, "--case", "*/wrong/large/*", statuses=(1,)),
    "run, small cases with one input, GPU": each_case(HERE.parent / "specs/small.yaml", "*,offset=1,_draw=0"),
    "run, W4A4's small cases, GPU": each_case("w4a4_matmul", "*/cuda/decode/*"),
    "run, attention with a batch of 65,537, CPU": command(
        "run",
        "attention",
        "--kernel",
        f"{HERE.parent}/standard/kernels/attention.py:attention@cpu",
        "--case",
        "*/edges/batch=65537*",
    ),
    "run, cases that fault the device, GPU": each_case("torch_attention", "*/flash/*q.layout=offset*", fails=True),
    "explore, a right kernel": exploring("right"),
    "explore, a wrong kernel": exploring("wrong"),
    "shrink, a small case": command("shrink", SPEC, "--case", "*/wrong/small/rows=34,n=256"),
    "shrink, a large case": command("shrink", SPEC, "--case", "*/wrong/large/*"),
    **{
        f"a reproducer, of a {size} case": command(
            "run", SPEC, "--case", f"*/wrong/{cases}", "--save-failures=failures", statuses=(1,)
        )
        for size, cases in (("small", "small/rows=34,n=256"), ("large", "large/*"))
    },
    "audit, a small spec": command("audit", SPEC, statuses=(0, 1)),
    "audit, rms_norm": command("audit", "rms_norm", statuses=(0, 1)),
    **{
        f"{name}, {count} results": reading(name, is_large)
        for name in ("gate", "diff", "report")
        for count, is_large in (("160", False), ("20,000", True))
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="*", type=Path, default=[HERE.parents[1]])
    parser.add_argument("--only", default="", metavar="REGEX", help="the work whose name matches")
    parser.add_argument("--limit", type=float, default=180, metavar="SECONDS", help="for each command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checkouts = [
            Checkout(root.resolve(), Path(tempfile.mkdtemp(dir=folder)), options.limit) for root in options.checkouts
        ]
        for name, work in WORK.items():
            if re.search(options.only, name) and (shutil.which("nvidia-smi") or not name.endswith("GPU")):
                print(name)
                for checkout in checkouts:
                    try:
                        figure = work(checkout)
                    except subprocess.TimeoutExpired:
                        figure = f"over {options.limit:g} s"
                    print(f"  {checkout.root.name}: {figure}", flush=True)


if __name__ == "__main__":
    main()
