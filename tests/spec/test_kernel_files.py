"""A report is stale once a file of its kernel has changed, wherever the checkout lies."""

import shutil
import sys

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.cases.manifest import Manifests
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import kernel_files, loading

STALE = "before a change to the kernel's source"
TWO = {"main": {"axes": {"rows": [2], "n": [1, 2]}}}


@pytest.fixture
def project(spec, write, report, tmp_path):
    """Writes a checkout in `ran` with its report, and copies it to `gated`. Gives the verdict there, as a function."""

    def project(files, call="../kernels/ops.py:f", **implementation):
        for name, text in ({"pyproject.toml": "", "kernels/unrelated.py": ""} | files).items():
            write(f"ran/{name}", text)
        write("ran/release.yaml", "{version: 1, specs: specs}")
        cases = expand(loading.load(spec(call, "cuda", None, implementation, "ran/specs/double", grids=TWO)))
        manifests = Manifests()
        for number, case in enumerate(cases):
            report(f"reports/{number}.xml", [case], manifests=manifests)
        shutil.copytree(tmp_path / "ran", tmp_path / "gated/deeper")

        def verdict(folder="gated/deeper"):
            rules = policy.load(tmp_path / folder / "release.yaml")
            return gate.decide(junit.read([tmp_path / "reports"]), rules).text()

        return verdict

    return project


def ops(text):
    return {"kernels/ops.py": text}


@pytest.mark.parametrize(
    ("files", "changed", "keys"),
    [
        ({}, "kernels/ops.py", {}),
        (ops("import helper"), "kernels/helper.py", {}),
        (ops("def f():\n    from .tiles.wide import size"), "kernels/tiles/__init__.py", {}),
        (ops("from . import SIZE"), "kernels/__init__.py", {}),
        (ops("from lib import a") | {"src/lib/a.py": "from .b import *"}, "src/lib/b.py", {}),
        (ops("importlib.import_module(f'backends.{name}')"), "backends/hopper.py", {}),
        (ops("sys.path.insert(0, str(HERE.parent / 'tools'))\nimport tiles"), "tools/tiles.py", {}),
        (ops("Source(Path(__file__).with_suffix('.cu'))"), "kernels/ops.cu", {}),
        (ops("load(sources=[ROOT / 'csrc' / 'gemm' / f'{name}.cu'])"), "csrc/gemm/sm90.cu", {}),
        (ops("load(sources=glob('csrc/**/*.cpp'))"), "csrc/a/b/bind.cpp", {}),
        (ops("load(['a.cu'], ['-Iinclude'])") | {"kernels/a.cu": "#include <my/b.cuh>"}, "include/my/b.cuh", {}),
        (ops("Source('a.cu')") | {"kernels/a.cu": '#include "b.h"', "kernels/b.h": '#include "../c.h"'}, "c.h", {}),
        (ops("load_inline('''\n#include \"tile.cuh\"\n''')"), "kernels/tile.cuh", {}),
        (ops("torch.ops.load_library('build/libops.so')"), "build/libops.so", {}),
        (ops("from mine import _C"), "mine/_C.cpython-311-x86_64-linux-gnu.so", {}),
        (ops("from mine import _C") | {"mine/_C.abi3.so": ""}, "csrc/gemm.cu", {}),
        (ops(""), "kernels/step.py", {"plan": "../kernels/step.py:plan"}),
        (
            ops("") | {"kernels/pack.py": "import bits"},
            "kernels/bits.py",
            {"inputs": {"packed": {"from": "../kernels/pack.py:pack"}}},
        ),
        ({}, "register.py", {"call": "torch.ops.mine.f", "requires": ["../register.py"]}),
        ({}, "built.so", {"call": "torch.ops.mine.f", "requires": ["../built.so"]}),
        ({}, "mine/__init__.py", {"call": "torch.ops.mine.f", "requires": ["mine"]}),
        ({}, "src/my_package/ops.py", {"call": "my_package.ops:f"}),
    ],
)
def test_each_kind_of_file_counts_and_no_other(project, write, files, changed, keys):
    verdict = project({changed: "one = 1\n"} | files, **keys)
    write("gated/deeper/kernels/unrelated.py", "other = 1"), write(f"ran/{changed}", "elsewhere = 1")
    assert verdict().startswith("SHIP") and "note" not in verdict()
    write(f"gated/deeper/{changed}", "one = 2\n")
    assert f"2 cases came from {STALE}" in verdict() and f"{changed} differs" in verdict()


def test_what_a_build_or_a_checkout_changes_does_not_count(project, write, tmp_path):
    files = {f"mine/{name}": "a = 1\n" for name in ("_version.py", "_config.py", "_C.so", "tiles.py")}
    verdict = project(files | {"mine/__init__.py": "from . import _version, _config, _C, tiles"}, "mine:f")
    mine = tmp_path / "gated/deeper/mine"
    (mine / "_config.py").unlink(), (mine / "_C.so").unlink()
    (mine / "_version.py").write_text("a = 2"), (mine / "tiles.py").write_bytes(b"a = 1\r\n")
    assert verdict().startswith("SHIP") and "2 files of the kernel" in verdict()
    (mine / "tiles.py").unlink()
    assert "tiles.py is gone" in verdict()
    shutil.rmtree(mine)
    assert verdict().startswith("SHIP") and "absent here" in verdict()


def test_a_binary_that_the_kernel_builds_as_it_runs_does_not_count(project, write):
    verdict = project(ops("build('a.cu', 'a.so')") | {"kernels/a.cu": "", "kernels/a.so": "1"})
    write("gated/deeper/kernels/a.so", "2")
    assert verdict().startswith("SHIP")


def test_an_editable_install_outside_the_project(project, write, tmp_path, monkeypatch):
    write("one/far_package/__init__.py", "raise SystemExit"), write("one/far_package/ops.py", "a = 1")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "one")])
    verdict = project({}, "far_package.ops:f")
    shutil.move(tmp_path / "one", tmp_path / "two")
    sys.path[-1] = str(tmp_path / "nowhere")
    assert verdict().startswith("SHIP") and "absent here" in verdict()
    sys.path[-1] = str(tmp_path / "two")
    assert verdict().startswith("SHIP") and "absent here" not in verdict()
    write("two/far_package/ops.py", "a = 2")
    assert STALE in verdict()


@pytest.mark.parametrize(("installed", "ships"), [("import dependency", True), ("old = 1", False)])
def test_an_installed_copy_must_be_the_checkouts(project, write, tmp_path, monkeypatch, installed, ships):
    write("site-packages/wheeled/__init__.py", installed), write("site-packages/dependency/__init__.py", "")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site-packages")])
    verdict = project({"wheeled/__init__.py": "import dependency"}, "wheeled:f")
    write("site-packages/dependency/__init__.py", "upgraded = True")
    assert verdict().startswith("SHIP") == ships, verdict()


@pytest.mark.parametrize("keys", [{"call": "../v1/ops.py:f"}, {"requires": ["../v1/ops.py"]}])
def test_a_spec_that_names_another_file_of_the_same_name(project, tmp_path, keys):
    verdict = project(ops("") | {"v1/ops.py": "a = 1", "v2/ops.py": "a = 2"}, **keys)
    path = tmp_path / "gated/deeper/specs/double.yaml"
    path.write_text(path.read_text().replace("v1/", "v2/"))
    assert STALE in verdict()


def test_shards_of_two_versions_block_though_the_gate_has_neither(project, write, report, tmp_path):
    verdict = project(ops("a = 1"), "kernels.ops:f")
    write("ran/kernels/ops.py", "a = 2")
    case = expand(loading.load(tmp_path / "ran/specs/double.yaml"))[1]
    report("reports/1.xml", [case], manifests=Manifests())
    (tmp_path / "gated/deeper/kernels/ops.py").unlink()
    assert "2 versions of" in verdict()


def test_a_long_list_is_written_once_and_holds_for_every_case(project, write, tmp_path):
    verdict = project(ops("load('*.cu')") | {f"kernels/{number}.cu": "" for number in range(40)})
    assert ["source_files" in (tmp_path / f"reports/{number}.xml").read_text() for number in (0, 1)] == [True, False]
    assert verdict().startswith("SHIP")
    write("gated/deeper/kernels/39.cu", "changed")
    assert f"2 cases came from {STALE}" in verdict()
    (tmp_path / "reports/0.xml").unlink()
    assert "no report lists its files" in verdict("ran")


def test_a_bundled_kernel_is_its_wrapper_its_source_and_its_header():
    rope = loading.load(loading.BUNDLED / "rope.yaml")
    found = kernel_files.KernelFiles(rope.implementations["cuda"], loading.BUNDLED).files
    assert {file.name for file in found} == {"rope.py", "rope.cu", "common.cuh", "common.py", "contracts.py"}


def test_a_real_run_with_no_torch_at_the_gate(spec, write, run, command, environment):
    write("my_package/__init__.py", ""), write("my_package/ops.py", "def f(x): return x + x")
    write("release.yaml", "version: 1\nspecs: double.yaml")
    assert run(spec("my_package.ops:f"), "--build-id=v1").status == 0
    no_torch = {"PYTHONPATH": f"{write('bare/torch.py', 'raise SystemExit(9)').parent}:{environment['PYTHONPATH']}"}
    words = ("report.xml", "--policy=release.yaml")
    assert command("kernelgate", "gate", *words, **no_torch).status == 0
    write("my_package/ops.py", "raise SystemExit('the kernel was imported')")
    for more in ((), ["--build-id=v1"]):
        outcome = command("kernelgate", "gate", *words, *more, **no_torch)
        assert (outcome.status, "my_package/ops.py differs" in outcome.output) == (1, True), outcome.output


def test_a_kernel_that_is_edited_while_its_first_case_runs(spec, write, run, command):
    code = "def kernel(x):\n    with open(__file__, 'a') as file: file.write('#')\n    return x + x\n"
    assert run(spec(code=code)).status == 0
    write("release.yaml", "version: 1\nspecs: double.yaml")
    assert STALE in command("kernelgate", "gate", "report.xml", "--policy=release.yaml").output
