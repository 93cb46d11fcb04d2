"""How fast the suite is on a GPU. Name the parts to run; by default, all."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from kernelgate.cases.expansion import Case, expand
from kernelgate.cases.selection import matches
from kernelgate.cli import pytest_arguments
from kernelgate.model.verdict import Settings
from kernelgate.plugin.items import RUN
from kernelgate.spec import loading
from kernelgate.worker.supervisor import Supervisor

HERE = Path(__file__).parent
RUN_COMMAND = ("-m", "kernelgate", "run", "-q", "--require=cuda")


def seconds(*arguments: str | Path) -> float:
    start = time.monotonic()
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stdout[-3000:] + result.stderr[-3000:])
    return time.monotonic() - start


class Watch:
    """A pytest plugin that notes when each case ends, and now and then how much memory is in use."""

    def __init__(self, *arguments: str | Path, every: int = 0) -> None:
        self.every = every
        self.ends: list[float] = []
        self.memory: list[tuple[float, ...]] = []
        self.status = pytest.main(
            [*pytest_arguments(), "--assert=plain", "-qq", "--tb=no", *map(str, arguments)], [self]
        )

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self.ends.append(time.monotonic())
        if self.every and len(self.ends) % self.every == 0:
            worker = item.config.stash[RUN].runner.supervisor.worker
            assert worker and worker.pid
            query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
            self.memory.append((_resident(os.getpid()), _resident(worker.pid), float(subprocess.check_output(query))))

    def durations(self) -> list[float]:
        """From the end of one case to the end of the next."""
        if self.status not in (pytest.ExitCode.OK, pytest.ExitCode.INTERRUPTED):
            sys.exit("a case failed")
        return [b - a for a, b in itertools.pairwise(self.ends)]

    @property
    def milliseconds(self) -> float:
        return 1000 * statistics.median(self.durations())


def _resident(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def ratio() -> str:
    ours = (*RUN_COMMAND, "w4a4_matmul", "--case", "*/decode/*")
    importing = statistics.median(seconds("-c", "import os, torch; os._exit(0)") for _ in range(3))
    fast = statistics.median(seconds(*ours) for _ in range(3))  # the first may fill the compile cache
    plain = seconds("-m", "pytest", "-q", "--noconftest", HERE / "plain_w4a4.py")
    return (
        f"170 W4A4 cases: {fast:.2f} s against {plain:.2f} s by hand, {plain / fast:.1f} times faster; "
        f"less {importing:.2f} s for importing torch, {(plain - importing) / (fast - importing):.1f} times"
    )


def suite() -> str:
    command = ("-m", "pytest", "-q", "--require=cuda", HERE.parent / "conformance")
    first = seconds(*command, "-n", "8")
    return (
        f"the bundled suite: {first:.1f} s with -n 8, filling the compile cache; then {seconds(*command):.1f} s alone"
    )


def small() -> str:
    one = Watch(HERE / "specs/small.yaml", "--require=cuda", "--case", "*,offset=1,_draw=0").milliseconds
    seven = Watch("w4a4_matmul", "--require=cuda", "--case", "*/decode/*,n=129,*").milliseconds
    return f"a small case: {one:.1f} ms with one input; {seven:.1f} ms for W4A4, with up to seven"


def auto() -> str:
    """The two rules take turns, case by case. With no GPU it runs on the CPU."""
    device, lines = "cuda" if shutil.which("nvidia-smi") else "cpu", []
    for operation in ("matmul", "rms_norm", "attention"):
        watch = Watch(HERE / "specs/auto.yaml", "--case", f"*/{device}/*={operation},*")
        times = watch.durations()
        with_auto, with_ulp = (1000 * statistics.median(times[start::2]) for start in (0, 1))
        lines.append(
            f"{operation}: {with_auto:.1f} ms with auto, {with_ulp:.1f} ms with ulp, {with_auto / with_ulp:.2f} times"
        )
    return "\n".join([f"a small case on {device}:", *lines])


def gradients() -> str:
    """The cases with and without gradients take turns."""
    lines, cases = [], expand(loading.load(HERE / "specs/gradients.yaml"))
    with closing(Supervisor(Settings())) as first, closing(Supervisor(Settings())) as second:
        for operation in ("matmul", "rms_norm", "attention"):
            both, forward = (
                [case for case in cases if matches(f"*/{name}/*={operation},*,rule=auto", case.id)]
                for name in ("both", "forward")
            )
            times = [(_time_of(a, first), _time_of(b, second)) for a, b in zip(both, forward, strict=True)]
            slow, fast = (1000 * statistics.median(column) for column in zip(*times, strict=True))
            lines.append(f"{operation}: {slow:.1f} ms with gradients, {fast:.1f} ms without, {slow / fast:.2f} times")
    return "\n".join(["a small case:", *lines])


def _time_of(case: Case, supervisor: Supervisor) -> float:
    plan, start = case.plan(), time.monotonic()
    verdict = supervisor.run(plan)
    if verdict.failures or verdict.error or verdict.skip:
        sys.exit(f"{plan.id} did not pass: {verdict}")
    return time.monotonic() - start


def compiling() -> str:
    spec = HERE / "training/specs/add_norm.yaml"
    seconds(*RUN_COMMAND, spec, "--case", "*/rows=0,*")  # builds the kernel itself
    kernel = ("--kernel", f"{spec.parents[1]}/kernels/add_norm.py:add_norm")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor", TRITON_CACHE_DIR=f"{folder}/triton")
        with_check, without = seconds(*RUN_COMMAND, spec), seconds(*RUN_COMMAND, spec, *kernel)
    return f"`compile` adds {with_check - without:.1f} s to a run of {without:.1f} s, with a cold cache"


def fault() -> str:
    with tempfile.NamedTemporaryFile("r") as file:
        os.environ["CALLS"] = file.name
        ends = Watch(HERE / "specs/faulting.yaml", "--require=cuda").ends
        calls = [line.split() for line in file]
    firsts = [float(next(group)[1]) for _, group in itertools.groupby(calls, lambda call: call[0])]
    explained = statistics.median(end - start for start, end in zip(firsts[::2], ends[::2], strict=True))
    resumed = statistics.median(start - end for end, start in zip(ends[::2], firsts[1::2], strict=True))
    return (
        f"after a device fault: the next case begins in {explained:.2f} s, and calls its kernel {resumed:.2f} s later"
    )


def creep() -> str:
    watch = Watch(HERE / "specs/small.yaml", "--require=cuda", every=2000)
    columns = zip(("pytest", "the worker", "the GPU"), zip(*watch.memory, strict=True), strict=True)
    lines = [f"  MiB in {name}: {' '.join(f'{size:.0f}' for size in sizes)}" for name, sizes in columns]
    return "\n".join([f"{len(watch.ends):,} cases at {watch.milliseconds:.1f} ms; after every 2,000:", *lines])


PARTS: dict[str, Callable[[], str]] = {
    part.__name__: part for part in (suite, ratio, small, auto, gradients, compiling, fault, creep)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"unknown part {min(unknown)}; choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        print(f"\n== {PARTS[name]()}", flush=True)
