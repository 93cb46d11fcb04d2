import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.cases.selection import Selection, matches
from kernelgate.model.errors import SpecError
from kernelgate.spec import document, loading

SPEC = """\
version: 1
oracle: ops.py:oracle
implementations:
  mine: {call: ops.py:kernel, device: cpu}
params:
  half: n // 2
  eps: 1e-5
grids:
  main:
    axes:
      n: [2, 4]
      dtype, flag:
        - [float16, true]
        - [float32, false]
inputs:
  x: {shape: [n], dtype: dtype}
  b: {shape: [half], dtype: dtype, when: not flag}
outputs:
  y: {shape: [n], dtype: dtype, tolerance: {atol: eps}}
"""


@pytest.fixture
def cases(write):
    write("ops.py", "")
    return lambda text, name="op.yaml": expand(loading.load(write(name, text)))


def test_ids_follow_the_order_written(cases):
    assert [case.id for case in cases(SPEC)] == [
        "op/mine/main/n=2,dtype=float16,flag=true",
        "op/mine/main/n=2,dtype=float32,flag=false",
        "op/mine/main/n=4,dtype=float16,flag=true",
        "op/mine/main/n=4,dtype=float32,flag=false",
    ]


def test_scalars_follow_yaml_1_2_and_ids_spell_them_as_yaml_does(cases):
    found = cases(SPEC.replace("n: [2, 4]", "n: [2]\n      v: [1e-5, off, 010, True, null, [1, a b], bf16, '7']"))[::2]
    assert [case.axes["v"] for case in found] == [1e-5, "off", 10, True, None, [1, "a b"], "bfloat16", "7"]
    spelt = [case.id.partition("v=")[2].partition(",dtype")[0] for case in found]
    assert spelt == ["1e-5", "off", "10", "true", "null", "[1,ab]", "bfloat16", "7"]


MISTAKES = [
    ("version: 1", "version: 2", 1, "version 1"),
    ("version: 1", "summary: x", 1, "'version' is missing"),
    ("oracle: ops.py:oracle", "orcale: ops.py:oracle", 2, "did you mean 'oracle'"),
    ("oracle: ops.py:oracle", "oracle: gone.py:oracle", 2, "no file gone.py"),
    ("oracle: ops.py:oracle", "oracle: ops.py", 2, "names no function"),
    ("oracle: ops.py:oracle", "extends: op.yaml", 2, "cycle"),
    ("oracle: ops.py:oracle", "extends: w4a4_matmull", 2, "did you mean 'w4a4_matmul'"),
    ("oracle: ops.py:oracle", "oracle: !!python/name:os.system", 2, "tags are not allowed"),
    ("device: cpu", "device: cdua", 4, "did you mean 'cuda'"),
    ("device: cpu", "deterministic: no", 4, "true or false"),
    ("device: cpu", "skip_checks: {grpah: why}", 4, "did you mean 'graph'"),
    ("device: cpu", "skip_checks: {graph: }", 4, "reason"),
    ("device: cpu", "skip_checks: {accuracy: why}", 4, "cannot be skipped"),
    ("device: cpu", "may_reject: {match: '('}", 4, "regular expression"),
    ("device: cpu", "where: n > 9", 4, "no cases"),
    ("device: cpu", "args: [z]", 4, "unknown name 'z'"),
    ("half: n // 2", "half: eps", 6, "before it is defined"),
    ("half: n // 2", "half: n // (4 - n)", 6, "by zero"),
    ("half: n // 2", "half: 1 if true else typo", 6, "unknown name 'typo'"),
    ("half: n // 2", "half: __import__('os').getpid()", 6, "not allowed"),
    ("half: n // 2", "half: 9**9**9", 6, "too large"),
    ("half: n // 2", "half: n / 2", 17, "whole number"),
    ("eps: 1e-5", "half: 3", 7, "duplicate key 'half'"),
    ("n: [2, 4]", "n: []", 11, "no cases"),
    ("n: [2, 4]", "n: [2, 2]", 11, "duplicate row"),
    ("n: [2, 4]", "n: 2", 11, "a list"),
    ("n: [2, 4]", "n: [2, 4", 11, "not valid YAML"),
    ("n: [2, 4]", "n: [2]\n      flag: [true]", 13, "duplicate axis"),
    ("[float32, false]", "[float32]", 14, "list of 2 values"),
    ("[float32, false]", "[float33, false]", 16, "did you mean 'float32'"),
    ("inputs:", "    where: n > 9\ninputs:", 15, "no cases"),
    ("x: {shape: [n],", "x: {shape: [cdiv(n, 16)],", 16, "quote it"),
    ("x: {shape: [n],", "x: {offset: min(n, 1), shape: [n],", 16, "quote it"),
    ("x: {shape: [n],", "x: {", 16, "no 'shape'"),
    ("x: {shape: [n],", "n: {shape: [n],", 16, "already the name"),
    ("x: {shape: [n],", "x: {shape: [n], strides: [1, 1],", 16, "2 strides"),
    ("x: {shape: [n],", "x: {shape: [n], align: 24,", 16, "power of two"),
    ("x: {shape: [n],", "x: {shape: [n], fill: normla,", 16, "did you mean 'normal'"),
    ("x: {shape: [n],", "x: {shape: [n], fill: {uniform: [1, 0]},", 16, "low below high"),
    ("x: {shape: [n],", "x: {shape: [n], ignore: '[1, 2]',", 16, "more dimensions"),
    ("x: {shape: [n],", "x: {shape: [n], poison: 1,", 16, "without 'ignore'"),
    ("[n], dtype: dtype}", "[n], dtype: int8, fill: {values: [128]}}", 16, "fits int8"),
    ("[half]", "[half - 9]", 17, "0 or more"),
    ("{atol: eps}", "{}", 19, "no rule"),
    ("{atol: eps}", "none", 19, "derived"),
    ("{atol: eps}", "{exact: false}", 19, "switched off"),
    ("{atol: eps}", "ulp", 19, "needs a limit"),
    ("{atol: eps}", "{lsb: 1}", 19, "for integers"),
    ("{atol: eps}", "{atol: .inf}", 19, "finite"),
    ("{atol: eps}", "{atol: .nan}", 19, "finite"),
    ("{atol: eps}", "{cosine: 95}", 19, "up to 1"),
    ("{atol: eps}", "exact, when: flag", 19, "no output is judged"),
]


@pytest.mark.parametrize(("old", "new", "line", "cause"), MISTAKES, ids=[row[1] or row[3] for row in MISTAKES])
def test_a_mistake_names_its_file_line_and_cause(cases, old, new, line, cause):
    assert old in SPEC
    with pytest.raises(SpecError) as raised:
        cases(SPEC.replace(old, new, 1))
    assert f"op.yaml:{line}: " in str(raised.value)
    assert cause in str(raised.value)


def test_where_protects_a_param_from_a_case_that_would_break_it(cases):
    text = SPEC.replace("n // 2", "8 // (n - 2)").replace("inputs:", "    where: n != 2\ninputs:")
    assert {case.plan().values["half"] for case in cases(text)} == {4}


def test_extends_merges_by_name_and_resolves_paths_from_the_file_that_says_them(cases, write, tmp_path):
    write("op.yaml", SPEC)
    write("vendor/theirs.py", "")
    child = """
        version: 1
        extends: ../op.yaml
        implementations:
          theirs: {call: theirs.py:kernel, device: cpu, params: {_wide: 4 * n, half: _wide}}
        params: {eps: 0.5}
        grids:
          main: null
          extra: {axes: {"n, dtype, eps": [[3, float64, 0.25]]}}
        inputs:
          x: {offset: 1}
          b: {when: null}
    """
    [case] = cases(child, "vendor/release.yaml")
    plan = case.plan()
    assert case.id == "release/theirs/extra/n=3,dtype=float64,eps=0.25"
    assert (plan.oracle.module, plan.call.function.module) == (tmp_path / "ops.py", tmp_path / "vendor/theirs.py")
    assert (plan.inputs["x"].shape, plan.inputs["x"].offset, plan.inputs["b"].shape) == ((3,), 1, (12,))
    assert plan.outputs["y"].tolerance == {"atol": 0.25}


def test_removing_a_name_that_is_not_inherited_is_a_mistake(cases):
    with pytest.raises(SpecError, match=r"op\.yaml:4: .*did you mean 'decode'"):
        cases("version: 1\nextends: w4a4_matmul\ngrids:\n  decod: null\n")


def test_a_new_row_changes_no_other_case(cases):
    def described(text):
        return {case.id: (case.plan().data_key, fingerprint(case.plan())) for case in cases(text)}

    before, after = described(SPEC), described(SPEC.replace("[2, 4]", "[6, 2, 4]"))
    assert len(after) == len(before) + 2
    assert before.items() <= after.items()


def test_the_definition_follows_the_tolerance_and_the_oracles_imports_but_not_the_folder(cases, write):
    def definition(folder, helper="a = 1", text=SPEC):
        write(f"{folder}/ops.py", "from .helper import a")
        write(f"{folder}/helper.py", helper)
        return fingerprint(cases(text, f"{folder}/op.yaml")[0].plan())

    assert definition("a") == definition("b")
    assert definition("a") != definition("c", helper="a = 2")
    assert definition("a") != definition("e", text=SPEC.replace("ops.py:kernel", "ops.py:other"))
    assert definition("a") != definition("d", text=SPEC.replace("1e-5", "1e-4"))


def test_shards_partition_the_cases():
    every = expand(loading.load(loading.BUNDLED / "w4a4_matmul.yaml"))
    parts = [[case.id for case in every if Selection(large=True, shard=(i, 3)).keeps(case)] for i in (1, 2, 3)]
    assert sorted(identifier for part in parts for identifier in part) == sorted(case.id for case in every)
    assert min(map(len, parts)) > len(every) / 5


def test_the_star_is_the_only_wildcard():
    assert matches("a/*/k=[1,2]", "a/b/c/k=[1,2]")
    assert not matches("a/?", "a/b")
    assert not matches("a", "a/b")
    assert not matches("ab*bc", "abc")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_cases(cases, tmp_path, encoding):
    expected = [case.id for case in cases(SPEC)]
    (tmp_path / "op.yaml").write_text(SPEC, encoding, newline="\r\n")
    assert [case.id for case in expand(loading.load(tmp_path / "op.yaml"))] == expected


def test_anchors_merge_keys_and_other_spellings_give_the_same_cases(cases):
    text = SPEC.replace("x: {shape", "x: &x {shape").replace("y: {shape: [n], dtype: dtype,", "y: {<<: *x,")
    text = text.replace("[float16, true]", "[fp16, True]").replace("[float32, false]", "[torch.float32, FALSE]")
    assert [(case.id, fingerprint(case.plan())) for case in cases(text)] == [
        (case.id, fingerprint(case.plan())) for case in cases(SPEC)
    ]


DOUBLING = "".join(f"  _p{i + 1}: [_p{i}, _p{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("eps: 1e-5", "eps: " + "[" * 100_000, "levels deep"),
        ("eps: 1e-5", "eps: 1 #" + "x" * 2**24, "larger than 16 MiB"),
        ("  eps: 1e-5\n", "  eps: 1\n  _p0: 1\n" + DOUBLING, "too large"),
        ("n: [2, 4]", "\n      ".join(f"{name}: {list(range(100))}" for name in "nacde"), "the limit is 2,000,000"),
    ],
    ids=["nesting", "size", "cost", "count"],
)
def test_what_is_beyond_a_limit_is_refused(cases, old, new, words):
    with pytest.raises(SpecError, match=words):
        cases(SPEC.replace(old, new))


def test_an_alias_bomb_is_refused(cases):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else '1'] * 10)}]" for i in range(12)]
    with pytest.raises(SpecError, match="aliases expanded"):
        cases("\n".join(lines))


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(item) for key, item in node.value.items()}
    return [plain(item) for item in node.value] if isinstance(node.value, list) else node.value


WORDS = st.text("abc _-", min_size=1)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=12))
def test_the_reader_gives_back_what_was_dumped(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(yaml.safe_dump({"value": value}))
    assert plain(document.read(path)) == {"value": value}


@given(
    st.integers(0, len(SPEC)),
    st.integers(0, 12),
    st.sampled_from([*"[]{}:,'\"*&#-\n\t\0 ", "null", "[[]]", "{a: 1}", "-1", "1.5", "x", "true", "<<", ""]),
)
def test_a_damaged_spec_loads_or_raises_a_spec_error(tmp_path_factory, start, length, insert):
    folder = tmp_path_factory.getbasetemp()
    (folder / "ops.py").touch()
    (folder / "damaged.yaml").write_text(textwrap.dedent(SPEC[:start] + insert + SPEC[start + length :]))
    try:
        assert expand(loading.load(folder / "damaged.yaml"))
    except SpecError as error:
        assert error.place.line >= 1
