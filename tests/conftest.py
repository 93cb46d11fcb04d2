import importlib.machinery
import importlib.util
import os
import subprocess
import sys
import textwrap
import xml.etree.ElementTree as ET
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest
import torch
import yaml
from _pytest.junitxml import LogXML

import kernelgate
from kernelgate.cases.expansion import expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.cases.selection import Selection
from kernelgate.engine.usercode.functions import load
from kernelgate.model.errors import Place
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import Judged, Settings, Verdict
from kernelgate.plugin.options import Options
from kernelgate.report.failures import failure
from kernelgate.report.properties import encode
from kernelgate.spec import loading
from kernelgate.spec.plans import Function
from kernelgate.spec.vocabulary import CHECKS
from kernelgate.worker.supervisor import Supervisor

KERNELS = Path(__file__).parent / "kernels"
_AS_PYTEST_REPORTS = {name: (name, "call") for name in ("passed", "skipped")}
_AS_PYTEST_REPORTS |= {"failure": ("failed", "call"), "error": ("failed", "setup")}

# Some tests share code with the benchmarks. Their folder stays off the path, where `kernels` could be imported too.
_BENCHMARKS = importlib.machinery.PathFinder.find_spec("benchmarks", [str(Path(__file__).parents[1])])
sys.modules.setdefault("benchmarks", importlib.util.module_from_spec(_BENCHMARKS))

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # more threads than cores make small operators many times slower
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # likewise in the processes that the tests start

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["fake", pytest.param("cuda", marks=pytest.mark.gpu)])
def streaming(request):
    """A device with streams and graphs."""
    return request.param


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def spec(write):
    """Writes a spec of y = 2x. `call` is in tests/kernels, or in `code`; keywords replace whole keys."""

    def spec(call="ops.py:kernel", device="cpu", code=None, implementation=None, name="double", **keys):
        if code:
            write("ops.py", "import os, time, torch, kernelgate\n" + textwrap.dedent(code))
        in_tests = (KERNELS / call.partition(":")[0]).is_file()
        if device == "fake":
            implementation = {"requires": [f"{KERNELS}/fake_device.py"]} | (implementation or {})
        document = {
            "version": 1,
            "oracle": f"{KERNELS}/values.py:oracle",
            "implementations": {
                "impl": {"call": f"{KERNELS}/{call}" if in_tests else call, "device": device, **(implementation or {})}
            },
            "grids": {"main": {"axes": {"rows, n": [[6, 37]]}}},
            "inputs": {"x": {"shape": ["rows", "n"], "dtype": "float32"}},
            "outputs": {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": "exact"}},
        }
        return write(f"{name}.yaml", yaml.safe_dump(document | keys, sort_keys=False))

    return spec


@pytest.fixture(scope="session")
def bundled():
    """Imports a function of the bundled suite, such as "oracles/rope.py:reference"."""
    suite = loading.BUNDLED.parent
    return lambda text: load(Function.parse(text, suite, Place(suite, 1))).function


@pytest.fixture(scope="session")
def supervisor():
    supervisor = Supervisor(Settings())
    yield supervisor
    supervisor.close()


@pytest.fixture
def judge_all(supervisor):
    """Runs every case of a spec file in a real worker."""

    def judge_all(path, **settings):
        supervisor.settings = Settings(**settings)
        return [supervisor.run(complete_plan(case)) for case in expand(loading.load(path))]

    return judge_all


@pytest.fixture
def judge(spec, judge_all):
    """The verdict on the one case of a spec."""

    def judge(*args, settings=None, **keys):
        [verdict] = judge_all(spec(*args, **keys), **(settings or {}))
        return verdict

    return judge


@pytest.fixture
def passed():
    def passed(verdict):
        assert (verdict.failures, verdict.error, verdict.skip) == ({}, None, None), verdict
        return "accuracy" in verdict.checks

    return passed


@dataclass
class Outcome:
    status: int
    output: str
    report: Path

    @property
    def cases(self):
        """Each testcase's properties, with its `result`, `text` and `classname`."""
        found = []
        for case in ET.parse(self.report).iter("testcase"):
            result = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
            found.append(
                {item.get("name"): item.get("value") for item in case.iter("property")}
                | {"classname": case.get("classname"), "result": "passed" if result is None else result.tag}
                | {"text": "" if result is None else result.text}
            )
        return found


@pytest.fixture
def environment():
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    inherited.pop("TOX_ENV_DIR", None)  # with it, every test's pytest would share one cache of last failures
    paths = [str(Path(kernelgate.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return inherited | {"PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "200"}


@pytest.fixture
def command(tmp_path, environment):
    """Runs `python -m ...` in the test's folder, as a user would."""

    def command(*words, **variables):
        result = subprocess.run(
            [sys.executable, "-m", *map(str, words)],
            cwd=tmp_path,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        return Outcome(result.returncode, result.stdout, tmp_path / "report.xml")

    return command


@pytest.fixture
def report(write):
    """Has the plugin's codec and pytest write JUnit for cases or ids, as if each had passed every check on an H100.

    Keywords replace fields of the Verdict or the Record. `failed` names checks that failed, `result` is the element
    that pytest writes in place of the usual one, and `properties` are laid over those that were written.
    """

    def record(case, failed=(), manifests=None, **fields):
        plan = None if isinstance(case, str) else case.plan()
        verdict = Verdict(
            tuple(Finding(check, Kind.WRONG_VALUES, "y", "because") for check in failed),
            device="NVIDIA H100",
            evidence="hardware",
            checks=CHECKS,
            margin=0.25,
            digest="00",
            judged={name: Judged(9) for name in (plan.outputs if plan else ["y"])},
        )
        verdict = replace(verdict, **{name: fields.pop(name) for name in vars(verdict).keys() & fields})
        options = Options(Selection(), Settings(), None, "b1", None, manifests)
        written = options.record(case if plan else SimpleNamespace(id=case, device="cuda"), plan, verdict)
        hashes = {"sources": written.sources or "none", "definition": written.definition or "d"}
        return replace(written, **hashes | fields)

    def report(name, cases, result=None, properties=(), **fields):
        log = LogXML(write(name, ""), None)
        log.pytest_sessionstart()
        for made in (record(case, **fields) for case in cases):
            usual = {"failed": "failure", "rejected": "skipped"}.get(made.outcome, made.outcome)
            outcome, when = _AS_PYTEST_REPORTS[result or usual]
            text = failure(made.verdict) if made.has_failed else made.verdict.skip or "because"
            text = ("spec.yaml", 1, text) if outcome == "skipped" else text
            pairs = [*(dict(encode(made)) | dict(properties)).items()]
            for stage in ((outcome, text, when), ("passed", None, "teardown")):
                place = f"{made.id.partition('/')[0]}::{made.id}", ("spec.yaml", 0, made.id), {}
                log.pytest_runtest_logreport(pytest.TestReport(*place, *stage, user_properties=pairs))
        log.pytest_sessionfinish()
        return Path(log.logfile)

    return report


@pytest.fixture
def run(command):
    return lambda *words, **variables: command("kernelgate", "run", *words, "--junitxml=report.xml", **variables)
