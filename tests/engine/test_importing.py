"""Files that are named by path."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.by_path import import_file

REGISTERS = """
    import torch
    LIBRARY = torch.library.Library("mine", "DEF")
    LIBRARY.define("twice(Tensor x) -> Tensor")
    LIBRARY.impl("twice", lambda x: x + x, "CPU")
    def kernel(x): return torch.ops.mine.twice(x)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "module"), [("mine.py", "mine"), ("folder/mine.py", "folder.mine"), ("pack/mine.py", "pack.mine")]
)
@pytest.mark.parametrize("path_first", [True, False])
def test_a_file_that_is_named_by_path_and_by_module_runs_once(spec, run, write, file, module, path_first):
    write(file, REGISTERS + ("    import pack.other" if module == "pack.mine" else ""))
    write("pack/__init__.py", "from .mine import kernel")
    write("pack/other.py", "")
    kernel, oracle = (file, module) if path_first else (module, file)
    outcome = run(spec(f"{kernel}:kernel", oracle=f"{oracle}:kernel"))
    assert outcome.status == 0, outcome.output


def test_a_file_loads_alone_if_its_package_cannot(spec, run, write):
    write("pack/__init__.py", "raise RuntimeError('needs a GPU')")
    write("pack/mine.py", "def kernel(x): return x + x")
    assert run(spec("pack/mine.py:kernel")).status == 0


@pytest.mark.slow
def test_a_file_in_a_package_imports_its_sibling_and_runs_once(spec, run, write):
    write("pack/__init__.py", ""), write("pack/helper.py", "")
    write("pack/mine.py", REGISTERS + "    import helper")
    assert run(spec("pack/mine.py:kernel")).status == 0
    write("pack/mine.py", REGISTERS + "    import not_installed")
    assert "No module named 'not_installed'" in run("double.yaml").output
    write("pack/mine.py", "from ..above import kernel"), write("above.py", "def kernel(x): return x + x")
    assert run("double.yaml").status == 0


def test_a_sibling_comes_before_a_file_in_the_current_folder(spec, run, write):
    write("common.py", "FACTOR = 3"), write("utils/notes.txt", "")
    write("mine/common.py", "FACTOR = 2"), write("mine/utils.py", "ONE = 1")
    write("mine/ops.py", "import common\nfrom utils import ONE\ndef f(x): return x * common.FACTOR * ONE")
    assert run(spec("mine/ops.py:f")).status == 0


def test_requires_takes_a_file(judge, passed, write):
    write("my ops/register.py", REGISTERS)
    assert passed(judge("torch.ops.mine.twice", implementation={"requires": ["my ops/register.py"]}))
    assert "built.so does not exist" in judge("torch.ops.mine.twice", implementation={"requires": ["built.so"]}).skip
    write("built.so", "not a library")
    assert "built.so" in judge("torch.ops.mine.twice", implementation={"requires": ["built.so"]}).failures["run"]


def test_each_file_imports_its_own_siblings_absolutely(judge, write):
    for folder, factor in (("right", 2), ("wrong", 3)):
        write(f"{folder}/helper.py", f"FACTOR = {factor}")
        write(f"{folder}/tools/scaling.py", "import helper\ndef scale(x): return x * helper.FACTOR")
        write(f"{folder}/ops.py", "def f(x):\n    import tools.scaling\n    return tools.scaling.scale(x)")
    assert not judge("right/ops.py:f").failures
    assert not judge("values.py:returns", oracle="right/ops.py:f").failures
    assert "accuracy" in judge("wrong/ops.py:f", oracle="right/ops.py:f").failures


def test_a_sibling_hides_no_installed_module_and_a_plain_folder_is_no_module(judge, passed, write, tmp_path):
    write("colorsys.py", "raise SystemExit('the sibling was imported')")
    (tmp_path / "optional").mkdir()
    code = """
        import colorsys
        try: import optional
        except ImportError: kernel = lambda x: x + x
    """
    assert passed(judge(code=code))


def test_a_kernel_can_spawn_a_process_that_runs_its_own_function(judge, passed, write):
    write("v1.0 100%/helper.py", "FACTOR = 2")
    code = """
        import functools, multiprocessing
        import helper
        def tune(_): return helper.FACTOR
        @functools.cache
        def factor():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply_async(tune, [0]).get(30)
        def kernel(x): return x * factor()
    """
    write("v1.0 100%/mine.py", code)
    assert passed(judge("v1.0 100%/mine.py:kernel"))


NAMES = st.text("ab.%2E é-", min_size=1, max_size=6).filter(lambda name: name.strip("."))


@given(folder=NAMES, stem=NAMES)
def test_any_file_name_leads_back_to_its_file(tmp_path_factory, folder, stem):
    path = tmp_path_factory.mktemp("names") / folder / f"{stem}.py"
    path.parent.mkdir()
    path.touch()
    assert Path(import_file(path).__file__) == path
