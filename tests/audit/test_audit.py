import re

import pytest
import torch

from kernelgate.audit.command import audit
from kernelgate.model import narrator
from kernelgate.spec import loading
from kernelgate.spec.vocabulary import DTYPES

WIDE = "def oracle(x):\n    return x.double() * 1.37\n"
BIG = {"main": {"axes": {"rows, n": [[64, 1024]]}}}


@pytest.fixture
def audited(spec, capsys):
    """The survivors of a spec with one output, as fault -> rule, and its advice."""

    def audited(tolerance, dtype="bfloat16", code=WIDE, grids=BIG, output=None, **keys):
        outputs = {"y": {"shape": ["rows", "n"], "dtype": dtype, "tolerance": tolerance, **(output or {})}}
        keys = {"outputs": outputs} | keys
        path = spec("not_installed:kernel", "cuda", code, oracle="ops.py:oracle", grids=grids, **keys)
        survived = audit([loading.load(path)], 0)
        text = capsys.readouterr().out
        survivors = dict(re.findall(r"SURVIVES: (.*), in \w+; (.*) would stop it", text))
        assert survived == bool(survivors)
        return survivors, re.findall(r"advice: (.*)", text)

    return audited


@pytest.mark.parametrize(
    ("tolerance", "dtype", "expected"),
    [
        ("exact", "bfloat16", set()),
        ({"ulp": 1}, "bfloat16", {"truncation"}),
        ({"ulp": 1, "exact_fraction": 0.9}, "bfloat16", set()),
        ({"rtol": 1e-6}, "float32", set()),
        ({"rtol": 1e-3}, "float32", {"lower precision"}),
        ({"exact_fraction": 0.99}, "float16", {"a dropped tail", "one wild element"}),
        (
            {"cosine": 0.99},
            "float32",
            {"a wrong scale (times 2)", "a wrong scale (times 1.0625)", "lower precision"}
            | {"a dropped tail", "one wild element"},
        ),
    ],
)
def test_the_survivors_of_a_rule(audited, tolerance, dtype, expected):
    assert set(audited(tolerance, dtype)[0]) == expected


def test_each_suggested_rule_stops_its_fault(audited):
    survivors, _ = audited({"atol": 100})
    assert len(survivors) == 8 and "all zeros" in survivors and "one NaN" not in survivors
    for fault, rule in survivors.items():
        name, limit = rule.split("`")[1].split(": ")
        kept = {} if "in place of `atol`" in rule else {"atol": 100}
        assert fault not in audited(kept | {name: float(limit)})[0]


@pytest.mark.parametrize("cast", ["", ".round()", ".round().to(torch.int8)"])
def test_one_lsb_lets_truncation_through_whether_or_not_the_oracle_rounds(audited, cast):
    code = f"def oracle(x):\n    return (x * 20).clamp(-128, 127){cast}\n"
    assert audited({"lsb": 1}, "int8", code)[0] == {"truncation": "`exact_fraction: 0.9`"}


def test_a_fault_that_changes_nothing_is_no_survivor(audited):
    assert not audited({"ulp": 1}, "float16", "def oracle(x):\n    return x.half().double()\n")[0]


def test_an_answer_of_zeros_is_pointed_out(audited):
    survivors, advice = audited("exact", code="def oracle(x):\n    return x * 0 + 0.0\n")
    assert not survivors
    assert "y is zero or empty in every case" in advice


def test_one_case_that_stops_a_fault_is_enough_but_a_loose_dtype_is_pointed_out(audited):
    grids = {"main": {"axes": {"rows, n": [[8, 64]], "dtype": ["float16", "bfloat16"]}}}
    survivors, advice = audited({"ulp": "1 if dtype == bfloat16 else 0"}, "dtype", grids=grids)
    assert not survivors
    assert "truncation, in y, passes every bfloat16 case; `exact_fraction: 0.9` would stop it" in advice


def test_ignored_padding_is_no_hole_but_a_wholly_ignored_output_is(audited):
    assert not audited("exact", output={"ignore": "[..., 1000:]"})[0]
    assert audited("exact", output={"ignore": "[...]"})[0] == {"all zeros": "a smaller `ignore`"}


def test_indices_in_another_order_are_no_fault_if_the_spec_takes_any(audited):
    code = """
        def oracle(x):
            return x.topk(4).indices
        def chosen(x, y):
            return x.gather(1, y).sort().values
    """
    index = {"shape": ["rows", 4], "dtype": "int64", "tolerance": "none"}
    for rule, holes in (("exact", False), ({"atol": 100}, True)):
        survivors, _ = audited(None, code=code, outputs={"y": index, "z": {"from": "ops.py:chosen", "tolerance": rule}})
        assert ("all zeros" in survivors) == holes and "swapped neighbours" not in survivors


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "complex32"])
def test_exact_stops_everything_in_every_dtype_in_place(audited, dtype):
    tensors = {"inputs": {"x": {"shape": "[n] * rank", "dtype": dtype}}, "outputs": {"x": {"tolerance": "exact"}}}
    code = "def oracle(x):\n    return x\n"
    assert not audited(None, code=code, grids={"main": {"axes": {"n": [7], "rank": [0, 2]}}}, **tensors)[0]


def test_a_derived_output_that_sees_little_is_a_hole(audited):
    code = WIDE + "def largest(y):\n    return y.amax()\n"
    y = {"shape": ["rows", "n"], "dtype": "float32", "tolerance": "none"}
    outputs = {"y": y, "z": {"from": "ops.py:largest", "tolerance": "exact"}}
    assert "a dropped tail" in audited(None, code=code, outputs=outputs)[0]


GEMM = {
    "code": "def oracle(x, w):\n    return x.double() @ w.double()\n",
    "grids": {"main": {"axes": {"rows, n": [[8, 64]]}}},
}


def gemm_inputs(dtype):
    return {"x": {"shape": ["rows", 512], "dtype": dtype}, "w": {"shape": [512, "n"], "dtype": dtype}}


@pytest.mark.parametrize(
    ("dtype", "tolerance", "expected"),
    [
        ("float32", {"atol": 0.04}, {"TF32 for fp32"}),
        ("float16", {"atol": 0.3}, {"sums in 16 bits"}),
        ("float32", {"atol": 20}, {"TF32 for fp32", "sums in 16 bits", "a dropped last term"}),
        ("float32", {"atol": 1e-4}, set()),
    ],
)
def test_faults_inside_the_computation_get_auto_as_their_remedy(audited, dtype, tolerance, expected):
    survivors, _ = audited(tolerance, dtype, inputs=gemm_inputs(dtype), **GEMM)
    assert {fault for fault, remedy in survivors.items() if remedy == "`auto`"} == expected


@pytest.mark.parametrize("tolerance", ["auto", {"auto": {"operands": "tf32"}}])
def test_nothing_survives_auto_but_what_it_declares(audited, tolerance):
    assert set(audited(tolerance, "float32", inputs=gemm_inputs("float32"), **GEMM)[0]) <= {"lower precision"}
    assert not audited("auto", "bfloat16", inputs=gemm_inputs("bfloat16"), **GEMM)[0]


def test_auto_is_advised_where_it_would_stop_a_survivor(audited):
    assert "`tolerance: auto` would stop 1 of the 1 survivor in y" in audited({"ulp": 1})[1]


def test_auto_is_not_advised_if_it_cannot_follow_the_oracle(audited):
    survivors, advice = audited({"ulp": 1}, code="def oracle(x):\n    return x.numpy() * 1.37\n")
    assert survivors and "auto" not in "".join(advice)


def test_what_implementations_share_is_said_once(spec, capsys):
    implementations = {name: {"call": "none:kernel"} for name in "abc"}
    implementations["c"]["skip_checks"] = {"graph": "it waits"}
    outputs = {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": {"rtol": 1e-3}}}
    audit([loading.load(spec(implementations=implementations, outputs=outputs))], 0)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("double/a, double/b, double/c: its 1 case would stop")
    assert len(set(lines)) == len(lines) and lines[1].startswith("  SURVIVES: lower precision")
    assert lines[-1] == "  advice: the check `graph` is skipped: it waits (in c)"


def test_advice_on_the_grids(audited):
    def topics(*args, **keys):
        keys = {"domain": {"axes": {"rows": [1], "n": [1]}}} | keys
        return [line.partition(":")[0] for line in audited("exact", *args, **keys)[1]]

    assert topics(domain=None) == ["no ragged size", "no offset", "no empty case", "no long axis", "no `domain`"]
    inputs = {"x": {"shape": ["rows", "n"], "dtype": "float32", "offset": 1}}
    grids = {"main": {"axes": {"rows, n": [[0, 768], [65537, 1]]}}}
    assert topics(grids=grids, inputs=inputs) == ["no ragged size"]
    assert topics(grids={"main": {"axes": {"rows, n": [[16, 3]]}}}, inputs=inputs)[0] == "no ragged size for rows"
    grids["main"]["axes"]["rows, n"].append([2, 37])
    assert topics(grids=grids, inputs=inputs) == []
    inputs["x"]["fill"] = {"values": [1, 2, 3]}
    assert "x is never drawn at random" in topics(grids=grids, inputs=inputs)[0]


@pytest.mark.slow
def test_the_command_needs_no_kernel_and_its_status_tells_survivors_from_mistakes(spec, command):
    def status(**keys):
        return command("kernelgate", "audit", spec("unwritten.py:kernel", "cuda", **keys))

    prepare = {"inputs": {"packed": {"from": "not_installed:pack"}}, "requires": ["not_installed"]}
    assert status(implementation=prepare).status == 0
    assert status(implementations={}).status == 0
    assert status(outputs={"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": {"atol": 99}}}).status == 1
    broken = status(code="def oracle(x):\n    raise ValueError('oops')", oracle="ops.py:oracle")
    assert broken.status == 2 and "oops" in broken.output and "Traceback" not in broken.output


DOMAIN = {"axes": {"rows": {"range": [1, 64]}, "n": {"range": [1, 1024]}, "dtype": ["float16", "float32"]}}
OF_DTYPE = {"shape": ["rows", "n"], "dtype": "dtype"}


@pytest.fixture
def confined(spec, capsys):
    def confined(grids, domain=DOMAIN):
        path = spec("any:any", domain=domain, grids=grids, inputs={"x": OF_DTYPE}, outputs={"y": OF_DTYPE})
        survived = audit([loading.load(path)], 0)
        found = re.findall("SURVIVES: wrong answers only where (.*); ", capsys.readouterr().out)
        assert survived == bool(found)
        return found

    return confined


def test_a_fault_in_an_untried_octave_dtype_or_corner_survives(confined):
    assert confined({"all": {"generate": "auto"}}) == []
    assert confined({"all": {"generate": "auto", "where": "n < 64 or n > 255"}}) == ["n is 64 to 255"]
    assert confined({"all": {"generate": "auto", "where": "dtype == float32"}}) == ["dtype is float16"]
    assert confined({"all": {"generate": "auto", "where": "rows < 8 or n < 8"}}) == [
        "rows is 16 to 64 and n is 256 to 1024"
    ]


def test_a_fault_that_a_permitted_refusal_would_hide_survives(confined):
    domain = DOMAIN | {"may_reject": {"match": ".", "when": "rows > 32"}}
    grids = {"all": {"generate": "auto", "where": "n < 1024 or rows > 32"}}
    assert confined(grids) == []
    assert confined(grids, domain) == ["n is 1024, in a kernel that refuses some of `rows > 32`"]


QUICK_TO_AUDIT = ("affine_quantize", "rms_norm")
# What their domains leave out. A state for each of 65,536 heads takes a `large` grid, and eight codes share a word.
ADVICE = {"gated_delta_rule": ["no long axis"], "selective_scan": ["no long axis"], "w4a16_gemm": ["no ragged size"]}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=() if path.stem in QUICK_TO_AUDIT else pytest.mark.slow)
        for path in sorted(loading.BUNDLED.glob("*.yaml"))
    ],
)
def test_every_bundled_spec_passes_with_no_unknown_blind_spot(path, capsys):
    with torch.random.fork_rng(devices=[]):
        survived = audit([spec := loading.load(path)], 0)
    remarks = re.findall("(?:SURVIVES|advice): .*", capsys.readouterr().out)
    assert spec.implementations or not survived
    # The specs of the bundled kernels list their cases by hand.
    remarks = [line for line in remarks if "is skipped" not in line and "wrong answers only where" not in line]
    assert [line.split(": ")[1] for line in remarks] == ADVICE.get(path.stem, []), remarks


def test_a_slow_audit_says_what_it_is_doing(spec, capsys, monkeypatch):
    monkeypatch.setattr(narrator, "_FIRST", 0.1)
    code = "import time\npauses = iter([1])\ndef oracle(x):\n    return time.sleep(next(pauses, 0)) or x * 2\n"
    audit([loading.load(spec("not_installed:kernel", "cuda", code, oracle="ops.py:oracle"))], 0)
    assert re.search(r"kernelgate, after \d s: trying faults on the cases of \w+\n", capsys.readouterr().err)
