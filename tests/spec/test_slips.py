"""Slips of the keyboard that are valid YAML."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.spec import document, loading, slips

SPEC = """\
version: 1
summary: rows of 4,096, up to 2^20
oracle: ops.py:f
implementations:
  k: {{call: ops.py:f, device: cpu, may_reject: {{match: "^4,096", when: {reject}}}, emulate: {emulate}}}
params: {{_p: {param}}}
grids:
  g:
    where: {where}
    axes:
      n: {n}
      _word: {word}
inputs:
  x: {{shape: [n], dtype: fp32, when: {when}}}
outputs:
  y: {{shape: [n], dtype: fp32, tolerance: {{exact: {rule}, atol: 0}}}}
"""
SOUND = dict.fromkeys(["reject", "emulate", "where", "when", "rule"], "true") | {"param": 1, "n": [8], "word": "[a]"}
LINES = {"reject": 5, "emulate": 5, "param": 6, "where": 9, "n": 11, "word": 12, "when": 14, "rule": 16}


@pytest.fixture
def written(write):
    write("ops.py", "def f(x): return x + x")
    return lambda **keys: write("s.yaml", SPEC.format(**SOUND | keys))


@pytest.mark.parametrize(
    ("key", "text", "mend"),
    [
        *((key, "[n > 100]", "remove the brackets") for key in ("reject", "emulate", "where", "when", "rule")),
        ("where", "n > 100, n < 5", "join conditions"),
        ("where", "n > 1 and [n > 100]", "remove the brackets"),
        ("where", "not (n > 100,)", "remove the brackets"),
        ("where", "n < 100,000", "100000"),
        ("where", "n < 50,257", "no comma"),
        ("param", "'1 if [n > 100] else 2'", "remove the brackets"),
        ("n", "[128, 4,096]", "write 4096"),
        ("n", "[1,024]", "write 1024"),
        ("n", "[1024,4,096]", "write 4096"),
        ("n", "[8, 65,537]", "write 65537"),
        ("n", "[8, 1,048,576]", "write 1048576"),
        ("word", "[[8, 16,384]]", "write 16384"),
        ("word", "\n        - 16,384", "write 16384"),
        ("where", "n in [8, 16,384]", "write 16384"),
        ("param", "16,384", "no comma"),
        *(("param", power, "write **") for power in ("2^20", "2 ^ n", "n^2", "3 * 2^n - 1", "10^-5")),
        ("where", "n < 2^24", "write **"),
        ("n", "[2^20]", "write the number out"),
    ],
)
def test_a_sure_slip_is_refused_with_its_line_and_its_mend(written, key, text, mend):
    line = LINES[key] + text.count("\n")
    with pytest.raises(SpecError, match=rf"s\.yaml:{line}: .*{re.escape(mend)}"):
        expand(loading.load(written(**{key: text})))


def test_a_list_of_conditions_is_refused_through_a_param_too(written):
    with pytest.raises(SpecError, match="always true"):
        expand(loading.load(written(param="[n > 100]", where="_p")))


@pytest.mark.parametrize(
    "keys",
    [
        *({"n": sizes} for sizes in ("[64,128,256]", "[4, 96]", "[1,128]", "[32,64,128,256, 1024]", "[128,256]")),
        *({"param": text} for text in ("n ^ 1", "(n > 1) ^ (n > 2)", "n % 2 ^ n % 3", "'len([0] * 100000)'")),
        {"word": "['yes', '4,096', '2^20', none, y]"},
        {"param": "[1]", "where": "_p"},
        {"where": "(n, 128) in [(8,128), (128,256), (64,512)]"},
    ],
    ids=str,
)
def test_what_may_well_be_meant_loads_without_a_warning(written, keys):
    spec = loading.load(written(**keys))
    assert expand(spec) and spec.warnings == ()


@pytest.mark.parametrize(
    ("keys", "mend"),
    [
        *(({"word": f"[{word}]"}, "write true") for word in ("yes", "On")),
        *(({"word": f"[[{word}]]"}, "write false") for word in ("NO", "off")),
        ({"word": "[None]"}, "write null"),
        ({"n": "[65,536]"}, "write 65536"),
        ({"n": "[12,288]"}, "write 12288"),
        ({"n": "[8, 128,256]"}, "write 128256"),
        ({"n": "[8, 50,257]"}, "write 50257"),
    ],
)
def test_a_likely_slip_gets_a_warning(written, keys, mend):
    [warning] = loading.load(written(**keys)).warnings
    assert f"s.yaml:{LINES[next(iter(keys))]}: " in warning and mend in warning


@pytest.mark.slow
def test_every_command_that_reads_a_spec_gives_the_warning(written, write, run, command):
    written(word="[no]")
    write("child.yaml", "version: 1\nextends: s.yaml")
    write("release.yaml", "version: 1\nspecs: child.yaml")
    outcomes = [run("child.yaml", "-n1"), command("kernelgate", "gate", "report.xml", "--policy=release.yaml")]
    outcomes += [command("kernelgate", name, "child.yaml") for name in ("audit", "list")]
    for outcome in outcomes:
        assert (outcome.status, outcome.output.count("warning: s.yaml:12: the axis value `no`")) == (0, 1)


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=5), st.integers(1000, 10**7))
def test_a_number_with_commas_among_spaced_ones_never_goes_unremarked(tmp_path_factory, others, number):
    def remarks(text):
        try:
            return slips.inspect(document.parse(f"axes: {{n: [{text}]}}", tmp_path_factory.getbasetemp()))
        except SpecError as error:
            return (str(error),)

    spaced = ", ".join(map(str, others))
    assert remarks(f"{spaced}, {number}") == ()
    assert f"write {number} " in "".join(remarks(f"{spaced}, {number:,}"))
