import re
import textwrap

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.reproducers.order import REPORT, SCRIPT
from kernelgate.reproducers.trials import Trials
from kernelgate.search.reproducer import write_reproducer
from kernelgate.spec import loading
from kernelgate.worker.runner import Runner

HEAD = "import ctypes, functools, itertools, os, threading, time\nimport torch\nFAULTY = True\nstate = {}\n"


@pytest.fixture(scope="session")
def trials():
    """Runs scripts in processes that cannot import kernelgate."""
    with Trials(120) as trials:
        yield trials


@pytest.fixture
def library(write):
    """Writes a kernel's file, whose fault is there while FAULTY is true."""
    return lambda code, name="ops.py": write(name, HEAD + textwrap.dedent(code))


@pytest.fixture
def mend(tmp_path):
    def mend():
        for file in tmp_path.glob("*.py"):
            file.write_text(file.read_text().replace("FAULTY = True", "FAULTY = False"))

    return mend


@pytest.fixture
def held_to_its_word(trials, mend):
    """The script in this folder exits with 1, and with 0 once the kernel is mended. Gives its text."""

    def held_to_its_word(folder, has_kernelgate=False):
        assert (folder / SCRIPT).is_file(), (folder / REPORT).read_text()
        text = (folder / SCRIPT).read_text()
        run = trials.afresh if re.search("ALLOC_CONF|TRITON_INTERPRET", text) else trials.quickly
        assert run(folder / SCRIPT, has_kernelgate).shows_the_fault and text in (folder / REPORT).read_text()
        mend()
        mended = run(folder / SCRIPT, has_kernelgate)
        assert mended.status == 0 and "The fault does not show." in mended.printed, text + mended.printed
        return text

    return held_to_its_word


@pytest.fixture
def reproduce(supervisor, tmp_path):
    """The first failure of a spec, and its reproducer."""

    def reproduce(path, only="", **settings):
        supervisor.settings = Settings(**settings)
        supervisor.restart()
        runner, cases = Runner(supervisor), [case for case in expand(loading.load(path)) if case.id.startswith(only)]
        failure = next(result for result in map(runner.judge, cases) if result.verdict.findings or result.verdict.error)
        assert not failure.verdict.error, failure.verdict.error
        return failure, write_reproducer(runner, failure, cases, tmp_path / "failures")

    return reproduce


@pytest.fixture
def shows(library, spec, reproduce, held_to_its_word, supervisor):
    """A kernel fails in this way, its script is held to its word, and its mended twin passes. Gives the script."""

    def shows(symptom, code, grade="wrong", device="cpu", settings=None, has_kernelgate=False, **keys):
        library(code)
        failure, reproducer = reproduce(spec(device=device, **keys), **(settings or {}))
        assert failure.verdict.symptom().words.startswith(symptom), failure.verdict.failures
        assert failure.verdict.grade() == grade, failure.verdict.failures
        text = held_to_its_word(reproducer.folder, has_kernelgate)
        supervisor.restart()
        twin = Runner(supervisor).judge_after(failure.after, failure.case).verdict
        assert not (twin.findings or twin.error), (twin.failures, twin.error)
        return text

    return shows
