"""Each command and each dependency, once. tox also runs this with the lowest versions, and on the newest Python."""

import configparser
import re
import sys
import tomllib
from pathlib import Path

import pytest

from kernelgate.engine.paths.branches import Tracer
from kernelgate.toolchains.nvrtc import compile_kernel

ROOT = Path(__file__).parents[1]


def test_tox_pins_every_dependency_at_its_lowest_version():
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (tox := configparser.ConfigParser()).read(ROOT / "tox.ini")
    lowest = dict(re.match(r"([\w-]+)>=([\d.]+)", line).groups() for line in allowed)
    pinned = dict(re.findall(r"([\w-]+)==([\d.]+)", tox["testenv:lowest"]["deps"]))
    assert pinned == lowest | {"torch": "2.13.0"}


def test_every_command_does_its_work_and_gives_its_status(spec, write, run, command, tmp_path):
    code = "def kernel(x, n): return x + x + (n > 2)"
    path = spec(code=code, grids={"main": {"axes": {"rows": [2], "n": [1, 5]}}})
    write("release.yaml", "version: 1\nspecs: double.yaml")
    assert run(path, "--case=*n=1").status == 0
    (tmp_path / "report.xml").rename(tmp_path / "old.xml")
    assert run(path, "-n2").status == 1
    for words, status, text in [
        (["gate", "report.xml", "--policy=release.yaml", "--junitxml=merged.xml"], 1, "DO NOT SHIP"),
        (["diff", "old.xml", "merged.xml"], 1, "new failures"),
        (["report", "report.xml", "--output=page.html"], 0, "wrote page.html"),
        (["list", path], 0, "rows=2,n=5"),
        (["audit", path], 0, "would stop"),
        (["shrink", path, "--case=*n=5"], 0, "rows=1,n=3"),
        (["init", "new"], 0, "conftest.py"),
        (["schema"], 0, "kernelgate spec"),
        (["--version"], 0, "kernelgate 0."),
        (["gate", "--help"], 0, "--policy"),
        (["explore", "--help"], 0, "\n  --kernel FUNCTION[@DEVICE]"),
        (["gate"], 4, "REPORT"),
    ]:
        outcome = command("kernelgate", *words)
        assert (outcome.status, text in outcome.output) == (status, True), (words, outcome.output)


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed for the tests on Linux only")
def test_nvrtc_compiles_with_the_runtimes_headers(write, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGATE_CACHE", str(tmp_path / "cache"))
    path = write("k.cu", "#include <cuda_fp16.h>\ntemplate <class T> __global__ void one(T* y) { *y = 1.0f; }")
    symbol, cubin = compile_kernel(path, "one<__half>", "sm_90")
    assert symbol in cubin


def test_explore_tells_two_branches_apart(spec, command):
    domain = {"axes": {"rows": {"range": [1, 100]}, "n": [4]}, "layouts": ["dense"], "values": ["normal"]}
    path = spec(code="def kernel(x): return x + x if len(x) > 37 else x * 2", domain=domain)
    outcome = command("kernelgate", "explore", path, "--time=3")
    assert (outcome.status, "2 paths found" in outcome.output) == (0, True), outcome.output


def test_a_wrappers_first_call_shows_its_branch_and_its_small_numbers():
    def traced(size):
        with (tracer := Tracer()).tracing():
            wrapper(size)
        return tracer

    wrapper = eval(compile("lambda size: 'wide' if size > 37 else 'narrow'", "wrapper.py", "eval"))
    narrow, wide = traced(1), traced(50)
    assert narrow.instructions() - wide.instructions() and wide.instructions() - narrow.instructions()
    assert 37 in narrow.constants()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="before, such an annotation needs quotes")
def test_an_annotation_may_name_what_only_a_type_checker_imports(judge, passed):
    assert passed(judge(code="def kernel(x: Unimported) -> Unimported: return x + x"))
