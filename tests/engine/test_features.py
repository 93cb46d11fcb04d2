"""What a kernel may lack, and specs that have no kernel of their own."""

import pytest
import yaml

from kernelgate.cases import selection
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.model.errors import SpecError
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import loading, lookup

OPS = """
    def oracle(x, bias):
        y = x * 2 if bias is None else x * 2 + bias
        return y, -x

    def plain(x):
        return x * 2

    def whole(x, bias):
        return oracle(x, bias)

    def misspelt(x, bais=None):
        return x * 2

    def ignores_bias(x, bias):
        return x * 2, -x

    def forgets(x, return_minus):
        return x * 2
"""
TENSOR = {"shape": ["rows", "n"], "dtype": "float32"}
KEYS = {
    "code": OPS,
    "oracle": "ops.py:oracle",
    "features": {"bias": "has_bias", "minus": "return_minus"},
    "grids": {
        "main": {
            "axes": {"rows, n": [[3, 5]], "has_bias, return_minus": [[False, False], [True, False], [False, True]]}
        }
    },
    "inputs": {"x": TENSOR, "bias": TENSOR | {"when": "has_bias"}},
    "outputs": {"y": TENSOR, "minus": TENSOR | {"when": "return_minus"}},
}


def outcomes(verdicts):
    assert not any(verdict.error for verdict in verdicts), verdicts
    return [",".join(verdict.left_out or verdict.failures) or verdict.skip or "passed" for verdict in verdicts]


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        ("whole", ["passed", "passed", "passed"]),
        ("plain", ["passed", "bias", "minus"]),
        ("ignores_bias", ["passed", "accuracy", "passed"]),
        ("forgets", ["passed", "bias", "accuracy"]),
    ],
)
def test_a_case_is_left_out_only_if_the_signature_lacks_its_feature(spec, judge_all, kernel, wanted):
    assert outcomes(judge_all(spec(f"ops.py:{kernel}", **KEYS))) == wanted


@pytest.mark.parametrize("grad", [False, True])
def test_a_device_fault_in_a_case_that_is_left_out_is_that_cases_failure(spec, judge_all, streaming, grad):
    code = """
        def oracle(x, bias):
            return x * 2, -x

        def faulted():
            raise RuntimeError("CUDA error: device-side assert triggered")

        def kernel(x):
            if len(x) == 4 and x.is_cuda:
                x[torch.full([1], 99, device=x.device)]
            elif len(x) == 4:
                kernelgate.engine.device.devices.device_of("fake").module.synchronize = faulted
            return x * 2
    """
    grids = {"main": {"axes": {"rows, n, has_bias, return_minus": [[4, 5, False, True], [3, 5, False, False]]}}}
    inputs = KEYS["inputs"] | {"x": KEYS["inputs"]["x"] | {"grad": grad}}
    path = spec(device=streaming, **KEYS | {"code": code, "grids": grids, "inputs": inputs})
    assert outcomes(judge_all(path)) == ["run", "passed"]


def test_a_misspelt_argument_is_pointed_out(spec, judge_all):
    verdict = judge_all(spec("ops.py:misspelt", **KEYS))[1]
    assert verdict.bad_spec and "takes `bais`, which the spec cannot fill, and takes no `bias`" in verdict.error


def test_an_implementation_that_chooses_its_cases_by_a_feature_has_it(spec, judge_all):
    keys = KEYS | {"params": {"scale": "3 if has_bias else 2"}, "features": {"scale": "has_bias"}}
    assert outcomes(judge_all(spec("ops.py:plain", implementation={"where": "scale == 3"}, **keys))) == ["accuracy"]


def test_a_feature_must_name_something(spec):
    with pytest.raises(SpecError, match=r"a feature is an argument or an output.*did you mean 'bias'"):
        expand(loading.load(spec(**KEYS | {"features": {"bais": "has_bias"}})))


def decision(write, *paths, **keys):
    rules = {"version": 1, "specs": ["double.yaml"]} | keys
    return gate.decide(junit.read(list(paths)), policy.load(write("release.yaml", yaml.safe_dump(rules))))


def test_a_run_lists_what_it_left_out_and_the_gate_does_not_count_it_as_passed(spec, run, write):
    outcome = run(spec("ops.py:plain", **KEYS), "--require=cpu", "--build-id=1")
    assert outcome.status == 0, outcome.output
    assert "double/impl, left out: the kernel takes no `bias`" in outcome.output
    found = [(case["result"], case.get("left_out")) for case in outcome.cases]
    assert found == [("passed", None), ("skipped", "bias"), ("skipped", "minus")]

    whole = decision(write, outcome.report)
    assert not whole.blockers
    assert "double/impl lacks `bias`, which leaves out 1 case" in [note.text for note in whole.notes]
    [blocker] = decision(write, outcome.report, cases=["*has_bias=true*"]).blockers
    assert "lacks a feature in every gated case" in blocker.text


def test_one_machines_left_out_does_not_excuse_anothers_failure(spec, report, write):
    cases = expand(loading.load(spec("ops.py:plain", "cuda", **KEYS)))
    paths = [report("rest.xml", cases[::2]), report("a.xml", cases[1:2], skip="no", left_out=["bias"], checks=[])]
    assert not decision(write, *paths).blockers
    assert decision(write, *paths, report("b.xml", cases[1:2], failed=["accuracy"])).blockers


def test_explore_spends_no_time_on_what_a_kernel_lacks(spec, command):
    axes = {"rows": {"range": [1, 9]}, "n": [5], "has_bias": [False, True], "return_minus": [False]}
    path = spec("ops.py:plain", domain={"axes": axes, "layouts": ["dense"], "values": ["normal"]}, **KEYS)
    outcome = command("kernelgate", "explore", path, "--junitxml=report.xml")
    assert outcome.status == 0, outcome.output
    results = [case["result"] for case in outcome.cases]
    assert results.count("passed") >= 5 and results.count("skipped") <= 2


def test_a_spec_with_no_kernel_says_how_to_give_it_one(run):
    outcome = run("softmax")
    assert outcome.status == 2 and "--kernel" in outcome.output and "torch_softmax" in outcome.output


def test_a_checkouts_copy_of_a_standard_spec_is_passed_over_quietly_unless_it_is_edited(write):
    text = (lookup.BUNDLED / "softmax.yaml").read_text()
    write("oracles/activations.py", "")
    roster = selection.Roster()
    assert not roster.admit(write("specs/softmax.yaml", text), is_named=False) and roster.warnings == []
    assert not roster.admit(write("edited/softmax.yaml", f"{text}# mine\n"), is_named=False) and roster.warnings


def test_a_folder_may_hold_a_spec_that_is_only_for_extending(spec, write, run, tmp_path):
    spec(name="base", implementations={}, code="def kernel(x): return x * 2")
    write(
        "child.yaml", "{version: 1, extends: base.yaml, implementations: {mine: {call: 'ops.py:kernel', device: cpu}}}"
    )
    outcome = run(tmp_path)
    assert outcome.status == 0 and "base.yaml has no 'implementations'" in outcome.output
    assert [case["case"] for case in outcome.cases] == ["child/mine/main/rows=6,n=37"]


def test_a_users_file_wins_over_a_bundled_spec_and_may_extend_it(write, tmp_path):
    assert lookup.find("rms_norm", tmp_path) == [lookup.BUNDLED / "rms_norm.yaml"]
    own = write("rms_norm.yaml", "{version: 1, extends: rms_norm, params: {mine: 1}}")
    assert lookup.find("rms_norm", tmp_path) == [own]
    child = loading.load(write("child.yaml", "{version: 1, extends: rms_norm}"))
    assert {"mine", "eps"} <= child.params.keys()


def test_a_name_that_was_released_keeps_its_meaning(write, tmp_path):
    write("rope.yaml", "version: 1")
    assert lookup.find("rope", tmp_path) == [lookup.BUNDLED / "rope.yaml"]


def test_a_vendors_name_stands_for_its_adapters(tmp_path):
    assert {path.stem for path in lookup.find("liger", tmp_path)} >= {"liger_rms_norm", "liger_cross_entropy"}


NARROW_SUM = """
    def oracle(x):
        return x.sum(1)

    def kernel(x):
        return sum(x.unbind(1))
"""


def test_an_implementation_may_declare_its_precision(spec, judge_all):
    keys = {
        "code": NARROW_SUM,
        "oracle": "ops.py:oracle",
        "grids": {"main": {"axes": {"rows, n": [[64, 24]]}}},
        "inputs": {"x": {"shape": ["rows", "n"], "dtype": "bfloat16"}},
        "outputs": {"y": {"shape": ["rows"], "dtype": "bfloat16"}},
    }
    definitions = set()
    for implementation, wanted in (({}, "accuracy"), ({"precision": {"sums": "bfloat16"}}, "passed")):
        path = spec(implementation=implementation, **keys)
        assert outcomes(judge_all(path)) == [wanted]
        definitions.add(fingerprint(expand(loading.load(path))[0].plan()))
    assert len(definitions) == 2  # or the gate would take a looser run's report for the stricter spec


@pytest.mark.parametrize(
    ("error", "is_clean"),
    [
        ("ValueError('too wide')", True),
        ("ZeroDivisionError('too wide')", False),
        ("RuntimeError('CUDA error: too wide')", False),
        ("RuntimeError('CUDA error: CUBLAS_STATUS_NOT_SUPPORTED, too wide')", True),
        ("RuntimeError('Check failed: status == cudaSuccess, too wide')", False),
        ("RuntimeError('too wide: shape [3] is invalid for input of size 4')", False),
    ],
)
def test_a_domains_refusals_hold_in_every_grid_if_they_are_clean(spec, judge_all, error, is_clean):
    path = spec(
        code=f"def kernel(x):\n    raise {error}",
        domain={"axes": {"rows": [1], "n": [4, 40]}, "may_reject": {"match": "wide", "when": "n > 10"}},
        grids={"listed": {"axes": {"rows": [2], "n": [5, 50]}}},
    )
    narrow, wide = judge_all(path)
    assert list(narrow.failures) == ["run"]
    assert (list(wide.failures), wide.evidence == "rejected") == ([] if is_clean else ["run"], is_clean)


WITH_OPTIONS = """
    def oracle(x, cap):
        return x if cap is None else x.clamp(max=cap)

    def off_by_zero(x, cap=0.0):
        return x.clamp(max=cap) if cap > 0 else x.clone()

    def off_by_none(x, cap):
        return x.clone() if cap is None else x.clamp(max=cap)

    def ignores_it(x, cap=0.0):
        return x.clone()

    def calls_it_otherwise(x, logit_cap=0.0):
        return x.clone()

    def step(cap=0.0):
        assert cap >= 0
"""
OPTION_KEYS = {
    "code": WITH_OPTIONS,
    "oracle": "ops.py:oracle",
    "options": {"cap": "cap != null"},
    "grids": {"main": {"axes": {"rows, n": [[3, 50]], "cap": [None, 0.5]}}},
}


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        ("off_by_zero", ["passed", "passed"]),
        ("off_by_none", ["passed", "passed"]),
        ("ignores_it", ["passed", "accuracy"]),
    ],
)
def test_an_option_that_is_off_leaves_the_kernels_own_default(spec, judge_all, kernel, wanted):
    assert outcomes(judge_all(spec(f"ops.py:{kernel}", **OPTION_KEYS))) == wanted


def test_an_option_that_is_off_leaves_the_default_of_a_plan_step(spec, judge_all):
    own = {"mine": {"call": "ops.py:off_by_none", "plan": "ops.py:step", "device": "cpu"}}
    assert outcomes(judge_all(spec("ops.py:off_by_none", implementations=own, **OPTION_KEYS))) == ["passed", "passed"]


def test_an_option_under_another_name_is_left_out_with_a_hint(spec, judge_all):
    verdicts = judge_all(spec("ops.py:calls_it_otherwise", **OPTION_KEYS))
    assert outcomes(verdicts) == ["passed", "cap"] and "`kwargs: {logit_cap: cap}`" in verdicts[1].skip
