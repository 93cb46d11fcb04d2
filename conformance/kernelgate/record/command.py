"""Run a command with the recorder in each of its Python processes, and then say what was recorded."""

import fcntl
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kernelgate.capture import stored
from kernelgate.model.errors import Place, SpecError, UsageError, counted, printable, shown
from kernelgate.record import journal, specs, standard
from kernelgate.record.specs import Target
from kernelgate.report import targets
from kernelgate.spec.plans import Function

_STARTUP = Path(__file__).parent / "startup"
_NOT_FOUND = "was found in no process: is its name right? Or Python may have ignored PYTHONPATH (-E, -I)"


def list_calls(command: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as notes:
        status = _run(command, {"kernels": {}, "notes": notes})
        counts = journal.counts(Path(notes))
    for kind in sorted({kind for kind, _ in counts}):
        print(f"{kind}:")
        print(*(printable(f"{n:10,}  {name}") for (own, name), n in counts.most_common() if own == kind), sep="\n")
    if not counts:
        print(
            "It called no custom operator, autograd function or Triton kernel. --kernel takes any other function too."
        )
    return status


def record(
    command: Sequence[str],
    kernels: Sequence[str],
    oracles: Sequence[str],
    extends: Sequence[str],
    folder: Path,
    limits: Mapping[str, int],
) -> int:
    """Gives the command's exit status. Whatever can be found wrong beforehand is, so that no run is wasted."""
    targets.check_folder("--output", folder)
    wanted = _targets(kernels, oracles, extends, folder.resolve())
    calls = folder.resolve() / journal.CALLS
    with _locked(calls), tempfile.TemporaryDirectory() as notes:
        journal.put(Path(notes, journal.KNOWN), specs.identities(wanted, calls))
        named = {target.name: _awaited(target.kernel) for target in wanted}
        status = _run(command, {"kernels": named, "notes": notes, "calls": str(calls), **limits})
        counts = journal.counts(Path(notes))
        new = specs.number_new_calls(wanted, calls)
        for target in wanted:
            own = Counter({what: count for (name, what), count in counts.items() if name == target.name})
            _say(*_report(target, new[target.name], own))
    if any(target.spec.exists() for target in wanted):
        _say(f"Run: kernelgate run {shlex.quote(shown(folder))}")
    return status


def _targets(kernels: Sequence[str], oracles: Sequence[str], extends: Sequence[str], folder: Path) -> list[Target]:
    if (oracles and extends) or len(oracles or extends) not in (0, len(kernels)):
        raise UsageError("give one --oracle for each --kernel, in their order; or else one --extends for each")
    found = []
    for number, text in enumerate(kernels):
        oracle = _function("--oracle", oracles[number]) if oracles else None
        if oracle and isinstance(oracle.module, str) and not importlib.util.find_spec(oracle.module.split(".")[0]):
            raise UsageError(f"--oracle: there is no module '{oracle.module}' here; name its file, as in ref.py:f")
        if extends:
            standard.load(extends[number])
        found.append(Target(_function("--kernel", text), oracle, extends[number] if extends else None, folder))
    for name, count in Counter(target.name for target in found).items():
        if count > 1:
            raise UsageError(f"--kernel: two are called {name}, so their specs would be one file; record them apart")
    for target in found:
        target.check()
    return found


def _awaited(kernel: Function) -> list[str]:
    """A module, and the kernel's name in it. A part of torch can be watched only once all of torch is imported."""
    top, _, rest = str(kernel.module).partition(".")
    is_part_of_torch = top == "torch" and rest and kernel.module in sys.modules
    return ["torch", f"{rest}.{kernel.name}"] if is_part_of_torch else [str(kernel.module), kernel.name]


def _function(option: str, text: str) -> Function:
    try:
        return Function.parse(text, Path.cwd(), Place(Path(option), 0)).existing()
    except SpecError as error:
        raise UsageError(str(error)) from None


@contextmanager
def _locked(calls: Path) -> Iterator[None]:
    for name in (journal.NEW, stored.BYTES):
        (calls / name).mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        held.callback(os.close, descriptor := os.open(calls, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"--output: another command is recording into {shown(calls.parent)}") from None
        held.callback(specs.clear_up, calls)
        yield


def _run(command: Sequence[str], settings: Mapping[str, Any]) -> int:
    """Ctrl-C reaches the command from the terminal, and other signals are passed on. This process outlives them."""
    paths = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "KERNELGATE_RECORD": json.dumps(settings)}
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not _is_in_the_foreground():
            process.send_signal(number)

    with ExitStack() as restoring:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            restoring.callback(signal.signal, number, signal.signal(number, pass_on))
        status = process.wait()
    return status if status >= 0 else 128 - status


def _is_in_the_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # there is no terminal
        return False


def _report(target: Target, new: Sequence[specs.Recorded], counts: Counter[str]) -> Iterator[str]:
    """Writes the spec, too."""
    is_watched, known = counts.pop(journal.WATCHED, 0), counts.pop(journal.KNOWN, 0)
    if new:
        yield f"{target.name}: recorded {counted(len(new), 'distinct call')} in {shown(target.spec)}"
        yield from (f"  {remark}" for remark in specs.write(target, new))
    elif known:
        yield f"{target.name}: no new call"
    else:
        cause = "was never called" if is_watched else _NOT_FOUND
        yield f"{target.name}: NOTHING was recorded" + ("" if counts else f": {target.kernel} {cause}")
    if known:
        yield f"  the spec had {counted(known, 'call')} already, with the values of that time"
    if sampled := sum(not all(form["is_whole"] for form in call.content["tensors"]) for call in new):
        yield f"  in {counted(sampled, 'call')} a tensor keeps only a sample of its values; --max-data gives more room"
    for reason, count in counts.items():
        yield f"  not recorded, {counted(count, 'call')}: {reason}" if is_watched else f"  {reason}"


def _say(*lines: str) -> None:
    """The command's own output stays as it is."""
    print(*map(printable, lines), sep="\n", file=sys.stderr)
