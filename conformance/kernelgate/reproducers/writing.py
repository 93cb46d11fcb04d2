"""Find a script that shows a fault, make it simpler, run it as its reader will, and write it with its report."""

import importlib.metadata
import inspect
import re
import sys
import tempfile
import textwrap
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from kernelgate.engine.outcomes import CallFailed, NotRun, Skip
from kernelgate.engine.usercode import functions
from kernelgate.model.errors import OracleError, SpecError, first_line
from kernelgate.model.findings import Kind
from kernelgate.reproducers import bounds, endings, markdown, settings, tuners
from kernelgate.reproducers.calls import Call
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.markdown import Offer, code
from kernelgate.reproducers.memory import poison_allocations
from kernelgate.reproducers.order import SCRIPT, NoScript, Order, clear
from kernelgate.reproducers.recipe import Recipe, Test
from kernelgate.reproducers.recipes import Recipes
from kernelgate.reproducers.script import Script, identifier, joined
from kernelgate.reproducers.subject import Subject
from kernelgate.reproducers.trials import Trial, Trials

_MOST_TRIALS, _MOST_SECONDS = 60, 180.0  # to find a script that shows the fault
_TO_START = 120.0  # seconds that a script may take to import and compile
_MOST_OF_A_FORMULA = 40  # lines
_NEEDS_KERNELGATE = re.compile(r"Error: .*(kernelgate|Mock|<unknown module name>)")
_STAND_IN = (
    'sys.modules["kernelgate"] = Mock(["Bounded", "Distribution", "MulAdd", "OneOf", "check"])'
    "  # imported beside the kernel, and not needed"
)
_ABSENT, _MOCKED, _INSTALLED = range(3)  # what kernelgate is to a script


class _Written(NamedTuple):
    recipe: Recipe
    text: str
    script: Script


def write(subject: Subject, earlier: Sequence[Subject], order: Order) -> None:
    """Raises NoScript, and then writes nothing."""
    harness = subject.harness
    is_interpreted = order.verdict.evidence == "emulated" and order.verdict.kernels and "triton" in sys.modules
    if is_interpreted and any(slot.layout.dtype == torch.bfloat16 for slot in harness.arena.slots.values()):
        raise NoScript("without kernelgate, Triton's interpreter gets bfloat16 wrong even in a right kernel")
    try:
        with Trials(harness.settings.timeout + _TO_START) as trials, tempfile.TemporaryDirectory() as folder:
            _Writer(subject, earlier, order, trials, Path(folder)).run()
    except BaseException:
        clear(order.folder)
        raise
    finally:
        bounds.bounds.cache_clear()


class _Writer:
    def __init__(
        self, subject: Subject, earlier: Sequence[Subject], order: Order, trials: Trials, folder: Path
    ) -> None:
        self.subject, self.earlier, self.order, self.trials, self.scratch = subject, earlier, order, trials, folder
        self.recipes = Recipes(subject, order.verdict)
        self.kernelgate = _ABSENT
        self.reserved: set[str] = set()
        self.tried: set[object] = set()
        self.obstacle = ""  # the first thing that kept a script from being written, or from running
        self.has_run = False  # whether any script ran to its end

    def run(self) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        for recipe in self.recipes:
            if len(self.tried) >= _MOST_TRIALS or time.monotonic() > deadline:
                break
            if found := self._showing(recipe):
                simplest = self._simplest(found)
                if self._offer(simplest) or (simplest is not found and self._offer(found)):
                    return
        if self.has_run or not self.obstacle:
            raise NoScript(
                f"none of {len(self.tried)} that were tried shows the fault outside kernelgate's harness. It may need "
                "the calls that came before it, as a cache with too short a key does"
            )
        raise NoScript(self.obstacle)

    def _simplest(self, best: _Written) -> _Written:
        """A hang takes its whole time limit to show, so that is not shown again for a shorter script."""
        for step in self.recipes.simplifications(best.recipe) if self.recipes.finding.kind != Kind.TIMEOUT else ():
            best = self._showing(step(best.recipe)) or best
        return best

    def _showing(self, recipe: Recipe) -> _Written | None:
        """Its script, if that is a new one and shows the fault."""
        self.subject.harness.journal.engine_stage("writing a script")
        try:
            written = self._written(recipe)
        except (NoScript, NotRun, Skip, CallFailed, OracleError, SpecError) as error:
            self.obstacle = self.obstacle or first_line(str(error))
            return None
        if (key := (written.text, self.kernelgate, *map(hash, written.script.files.values()))) in self.tried:
            return None
        self.tried.add(key)
        trial = self._run(written, self.scratch, is_fresh=written.script.needs_a_fresh_process)
        if trial.status == 2 and self.kernelgate < _INSTALLED and _NEEDS_KERNELGATE.search(trial.printed):
            self.kernelgate += 1
            return self._showing(recipe)
        self.has_run |= trial.status == 0
        if trial.status and not (trial.shows_the_fault or self.obstacle):
            self.obstacle = f"outside kernelgate, a script ends with: {first_line(_last_line(trial))}"
        return written if trial.shows_the_fault else None

    def _run(self, written: _Written, folder: Path, is_fresh: bool) -> Trial:
        self.subject.harness.journal.engine_stage("running a script", limit=2 * self.trials.seconds)
        clear(folder)
        (folder / SCRIPT).write_text(written.text, encoding="utf-8")
        for name, data in written.script.files.items():
            (folder / name).write_bytes(data)
        return (self.trials.afresh if is_fresh else self.trials.quickly)(folder / SCRIPT, self.kernelgate == _INSTALLED)

    def _offer(self, written: _Written) -> bool:
        folder = self.order.folder
        if not (trial := self._run(written, folder, is_fresh=True)).shows_the_fault:
            return False
        printed = _without_the_runner(trial.printed).replace(f"{folder}/", "")
        formula = self._formula() if "expected" in written.text else ""
        offer = Offer(written.text, printed, self._notes(written.script), formula, _versions(written.script))
        markdown.write_report(self.order, offer)
        return True

    def _written(self, recipe: Recipe) -> _Written:
        while True:
            draft = Draft(self.subject, self.earlier, self.order.verdict, recipe, self.reserved)
            body = self._body(draft)
            if not (clashes := draft.script.clashes):
                name = identifier(self.order.kernel.rpartition(":")[2].rpartition(".")[2])
                return _Written(recipe, draft.script.text(f"Shows a fault in {name}.", body), draft.script)
            self.reserved |= clashes

    def _body(self, draft: Draft) -> str:
        script, recipe, device = draft.script, draft.recipe, draft.harness.device.torch
        settings.add_the_callers(script, device)
        if self.kernelgate == _MOCKED:
            script.add_import("from unittest.mock import Mock", "Mock")
            script.opening.append(_STAND_IN)
        draft.add_requirements()
        earlier = [
            Call(draft, subject=each, prefix="earlier_", is_judged=False, is_usual=True) for each in self.earlier
        ]
        scene = recipe.scene(draft)
        tests = [recipe.judge(draft, scene, name) for name in recipe.judged] if recipe.judge else []
        after, before, at_last = (joined(*part) for part in zip(Test(""), *tests, strict=True))
        tuners.pin_tritons(draft)

        first = joined(*(joined(call.inputs, call.run) for call in earlier))
        first = joined("# The fault shows only after this.", first) if first else ""
        action, poisoning = scene.action, poison_allocations(script, recipe.memory, device)
        if scene.times > 1:
            loop = "for $attempt in range($times):\n    $lines"
            action, after = draft.code(loop, times=scene.times, lines=joined(action, after)), ""
        action = action if recipe.judge else endings.around(draft, action)
        is_data_first = not recipe.judge or "expected" not in before or scene.times > 1
        parts = [first, scene.inputs, before * is_data_first, joined(poisoning, action)]
        return "\n\n".join(filter(None, [*parts, joined(before * (not is_data_first), after, at_last)]))

    def _notes(self, script: Script) -> list[str]:
        notes, plan = [], self.subject.harness.plan
        if script.files:
            notes.append(f"It reads {', '.join(map(code, script.files))} from its own folder. Those hold raw values.")
        if script.local_files:
            files = [file.parent if file.stem == "__init__" else file for file in map(Path, script.local_files)]
            names = ", ".join(code(file.name) for file in files)
            notes.append(f"It imports {names} from a folder that it names. On another machine, change that folder.")
        if script.copied:
            notes.append(f"It holds a copy of {', '.join(map(code, script.copied))}. If the fault is there, mend that.")
        if self.kernelgate == _INSTALLED:
            notes.append("Code that it imports uses kernelgate, so that must be installed too.")
        if plan.may_refuse or any(each.layout for each in plan.tensors.values()):
            notes.append("A clear refusal of this input would mend the fault too. The script then exits with 2.")
        return notes

    def _formula(self) -> str:
        subject = self.subject
        oracle = (
            subject.arguments.oracle if subject.arguments else functions.imported(subject.harness.plan.oracle).function
        )
        if getattr(oracle, "__name__", "") == "<lambda>":  # its source is the whole line that it stands in
            return ""
        with suppress(OSError, TypeError):
            source = textwrap.dedent(
                inspect.getsource(oracle.forward if isinstance(oracle, torch.nn.Module) else oracle)
            )
            return source if source.count("\n") <= _MOST_OF_A_FORMULA and source.startswith(("def", "@")) else ""
        return ""


def _last_line(trial: Trial) -> str:
    errors = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", trial.printed)
    return errors[-1] if errors else f"the status {trial.status}"


def _without_the_runner(printed: str) -> str:
    return re.sub(r'(?m)^  File "(<frozen runpy>|.*standalone\.py)".*\n(    .*\n)*', "", printed)


def _versions(script: Script) -> dict[str, str]:
    """Of the installed packages that it imports, and of Triton if anything has."""
    owners, found = importlib.metadata.packages_distributions(), {}
    for package in sorted({*script.packages, *{"triton"} & sys.modules.keys()} - {"torch"}):
        for name in owners.get(package, ()):
            found[name] = importlib.metadata.version(name)
    return found
