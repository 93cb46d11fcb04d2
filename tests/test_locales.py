"""Names and messages may hold any letter, whatever the locale."""

import ast
from pathlib import Path

import pytest

import kernelgate

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
NARROW_OUTPUT = {"PYTHONIOENCODING": "ascii"}


def test_a_release_with_accents_in_an_ascii_locale(spec, write, run, command, tmp_path):
    write("noyau_é.py", "def kernel(x, n):\n    assert n < 2, 'trop élevé'\n    return x + x")
    spec("noyau_é.py:kernel", name="café", grids={"été": {"axes": {"rows": [1], "n": [1, 2]}}})
    write("p.yaml", "{version: 1, specs: café.yaml, waivers: [{cases: '*n=1', reason: déjà, expires: 2999-01-01}]}")
    assert run("café.yaml", "--case=*/été/*", "--shard=1/1", "--build-id=bêta", **ASCII).status == 1
    gate = ("kernelgate", "gate", "report.xml", "--policy=p.yaml", "--build-id=bêta", "--markdown=verdict.md")

    outcome = command(*gate, **ASCII)
    assert outcome.status == 1 and "Build bêta: 1 of 2 cases passed" in outcome.output
    assert "--case 'café/impl/été/rows=1,n=2'" in outcome.output
    assert "trop élevé" in (tmp_path / "verdict.md").read_text("utf-8")
    assert command(*gate, **NARROW_OUTPUT).output == outcome.output.encode("ascii", "backslashreplace").decode()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("list café.yaml", r"caf\xe9/impl"),
        ("diff old.xml new.xml", r"th\xe9/impl"),
        ("report new.xml --output=é.html", r"wrote \xe9.html"),
        ("init é", r"cd '\xe9'"),
    ],
)
def test_an_output_that_takes_only_ascii_gets_escapes(spec, report, command, words, said):
    spec("values.py:returns", name="café")
    report("old.xml", ["op/impl/grid/n=1"]), report("new.xml", ["op/impl/grid/n=1", "thé/impl/grid/n=1"])
    outcome = command("kernelgate", *words.split(), **NARROW_OUTPUT)
    assert outcome.status == 0 and said in outcome.output


def test_no_file_is_read_or_written_in_the_locales_encoding():
    package = Path(kernelgate.__file__).parent
    calls = [
        ast.unparse(node)
        for path in package.rglob("*.py")
        if "bundled" not in path.relative_to(package).parts
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("read_text", "write_text")
    ]
    assert calls and not [call for call in calls if not any(word in call for word in ("utf-8", "/proc/", "/sys/"))]
