import datetime
import xml.etree.ElementTree as ET

import pytest
import yaml

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.release import gate, page, policy
from kernelgate.report import junit
from kernelgate.spec import loading
from kernelgate.spec.vocabulary import CHECKS

TODAY = datetime.date.today()
GRIDS = {"main": {"axes": {"rows": [1], "n": [1, 2]}}, "big": {"large": True, "axes": {"rows, n": [[2, 3]]}}}
FAILS = {"failed": ["bounds"]}
EMULATED = {"evidence": "emulated", "device": "cpu", "checks": set(CHECKS) - {"stream", "graph"}}
NO_GRAPH = {"checks": set(CHECKS) - {"graph"}, "not_run": {"graph": "skipped by the spec: why"}}
SKIPS = {"skip": "because", "evidence": "none", "checks": []}
CRASHES = {"failed": ["run"], "checks": ["run"]}
REJECTS = {"evidence": "rejected", "checks": ["run"]}
FIRST = {"cases": "*n=1"}


def under(tool):
    return {"checks": [*CHECKS, tool]}


def waiver(**keys):
    return {"waivers": [{"cases": "*n=1", "reason": "known", "expires": TODAY} | keys]}


@pytest.fixture
def decide(spec, report, write):
    """Each run gives the first case's result. The other cases pass on that run's device."""
    cases = expand(loading.load(spec("values.py:returns", "cuda", grids=GRIDS)))

    def decide(*runs, others=cases[1:], extra=(), **keys):
        paths = [report(f"first{i}.xml", cases[:1], **run) for i, run in enumerate(runs)]
        devices = {"NVIDIA H100", *(run.get("device", "NVIDIA H100") for run in runs)} - {"cpu"}
        paths += [report(f"{device}.xml", others, device=device) for device in devices if others]
        rules = policy.load(write("release.yaml", yaml.safe_dump({"version": 1, "specs": ["double.yaml"]} | keys)))
        return gate.decide(junit.read([*paths, *extra]), rules)

    decide.cases = cases
    return decide


@pytest.mark.parametrize(
    ("runs", "keys", "blocker"),
    [
        ([{}], {}, None),
        ([], {}, "1 case had no result: is a shard missing?"),
        ([], {"cases": ["*n=2"]}, None),
        ([{}, FAILS], {}, "failed bounds on NVIDIA H100"),
        ([{}, FAILS | EMULATED], {}, "failed bounds (emulated)"),
        ([{"result": "failure"}], {}, "failed run"),
        ([{}, {"error": "the oracle raised"}], {}, "could not be judged"),
        ([FAILS | {"result": "skipped"}], {}, "failed bounds"),
        ([SKIPS], {}, "skipped: because"),
        ([SKIPS, {}], {}, None),
        ([{"evidence": "none"}], {}, "skipped"),
        ([NO_GRAPH], {}, "did not run the check graph"),
        ([NO_GRAPH | {"not_run": {"graph": "cuda has no graphs"}}], {}, "did not run the check graph"),
        ([NO_GRAPH], waiver(check="graph"), None),
        ([FAILS | NO_GRAPH | {"not_run": {"graph": "inconclusive: why"}}], waiver(check="bounds"), "the check graph"),
        ([NO_GRAPH | {"not_run": {"graph": "inconclusive: why"}}], {}, "did not run the check graph"),
        ([NO_GRAPH | {"versions": {"kernelgate": "0.0.9"}}], {}, None),
        ([NO_GRAPH | {"versions": {"kernelgate": "0.0.9"}}], {"require_checks": "graph"}, "the required check graph"),
        ([NO_GRAPH | {"versions": {"kernelgate": "0.10.0"}}], {}, "did not run the check graph"),
        ([NO_GRAPH | {"versions": {"kernelgate": "main"}}], {}, "did not run the check graph"),
        ([{}], FIRST | {"require_checks": ["memcheck"]}, "1 case did not run the required check memcheck"),
        ([{}], FIRST | {"require_checks": ["memcheck"]} | waiver(check="memcheck"), None),
        ([under("memcheck")], FIRST | {"require_checks": ["memcheck", "racecheck"]}, "required check racecheck"),
        ([under("memcheck"), under("racecheck")], FIRST | {"require_checks": ["memcheck", "racecheck"]}, None),
        ([EMULATED], FIRST | {"evidence": "emulated", "require_checks": ["stream"]}, "required check stream"),
        ([REJECTS], {"require_checks": ["graph"]}, None),
        ([EMULATED], {}, "only emulated"),
        ([EMULATED], {"evidence": "emulated"}, None),
        ([REJECTS], {}, None),
        ([REJECTS | {"device": "cpu"}], {}, "only emulated"),
        ([REJECTS], {"cases": ["*n=1"]}, "rejected every case"),
        ([{}, {"definition": "old"}], {}, "older or different spec"),
        ([{"build_id": "b2"}], {}, "mix 2 builds"),
        ([{"build_id": ""}], waiver(), "mix 2 builds"),
        ([{}, {"properties": {"report_version": "2"}}], {}, "version '2'"),
        ([{}], {"devices": {"cuda": ["*H100*", "*B200*"]}}, "2 cases had no result on *B200*"),
        ([{}, {"device": "NVIDIA B200"}], {"devices": {"cuda": ["*H100*", "*B200*"]}}, None),
        ([FAILS], waiver(), None),
        ([FAILS], waiver(check="bounds", device="*H100*"), None),
        ([FAILS], waiver(check="accuracy"), "failed bounds"),
        ([FAILS | {"failed": ["accuracy", "bounds"]}], waiver(check="bounds"), "failed accuracy"),
        ([FAILS | NO_GRAPH], waiver(check="bounds"), "did not run the check graph"),
        ([FAILS], waiver(device="*B200*"), "failed bounds"),
        ([FAILS], waiver(expires=TODAY - datetime.timedelta(1)), "failed bounds"),
        ([], waiver(check="bounds"), "had no result"),
        ([], waiver(device="*"), "had no result"),
        ([FAILS | {"checks": ["accuracy", "bounds", "run"]}], waiver(check="bounds"), "did not run the check repeat"),
        ([CRASHES], waiver(check="run"), None),
        ([CRASHES], waiver(check="run") | {"cases": ["*n=1"]}, "no kernel's answer was judged"),
        (
            [{}, REJECTS | {"device": "B200"}],
            {"cases": "*n=1", "devices": {"cuda": ["*H100", "B200"]}},
            "on B200 rejected",
        ),
        ([SKIPS], waiver(), None),
        ([SKIPS], waiver() | {"cases": ["*n=1"]}, "no kernel's answer was judged"),
    ],
)
def test_what_ships_and_what_blocks(decide, runs, keys, blocker):
    decision = decide(*runs, **keys)
    assert bool(decision.blockers) == bool(blocker), decision.text()
    assert (blocker or "SHIP") in decision.text()


def test_a_large_grid_must_have_run_unless_the_policy_says_not(decide):
    assert "run with --large" in decide({}, others=decide.cases[1:2]).text()
    decision = decide({}, others=decide.cases[1:2], large=False)
    assert (decision.headline, "1 left out" in decision.summary) == ("SHIP", True)


def test_emulation_and_an_unused_waiver_are_pointed_out(decide):
    assert "emulated" in decide(EMULATED, evidence="emulated").headline
    assert "emulated" in decide(EMULATED | FAILS, evidence="emulated", **waiver()).headline
    assert "all its cases pass" in decide({}, **waiver()).text()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<testsuites><testsuite><testcase",
        "<testsuites/>",
        "<html/>",
        "\0",
        "<testsuite><testcase name='a'/></testsuite>",
    ],
)
def test_a_report_that_is_not_whole_blocks_though_the_others_suffice(decide, write, tmp_path, text):
    for path in (write("bad.xml", text), tmp_path / "absent.xml"):
        [blocker] = decide({}, extra=[path]).blockers
        assert path.name in blocker.text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cases": ["*/typo/*"]}, "matches no case"),
        (waiver(cases="n=1"), "matches no case"),
        (waiver(check="bonds"), "did you mean 'bounds'"),
        (waiver(expires="01/02/2030"), "YYYY-MM-DD"),
        ({"waivers": [{"cases": "*", "reason": "for ever"}]}, "'expires' is missing"),
        ({"require_checks": ["memchek"]}, "did you mean 'memcheck'"),
        ({"evidence": "hardwear"}, "did you mean 'hardware'"),
        ({"waiver": []}, "did you mean 'waivers'"),
        ({"devices": {"cdua": ["*"]}}, "did you mean 'cuda'"),
        ({"specs": []}, "empty"),
        ({"specs": ["nowhere"]}, "no file"),
    ],
)
def test_a_mistake_in_a_policy(decide, keys, words):
    with pytest.raises(SpecError, match=rf"release\.yaml:\d+: .*{words}"):
        decide({}, **keys)


def test_users_text_stays_text_in_markdown(decide):
    text = decide(FAILS, **waiver(reason="<img src=x> [a](b) `c`\n# d")).markdown()
    assert "&lt;img src=x&gt; \\[a\\](b) \\`c\\`" in text
    assert "\n# d" not in text


def test_release_day(spec, command, write, tmp_path):
    """Real runs throughout. The kernel fails one case, which is known."""
    code = "def kernel(x, n): return x + x + (n == 5)"
    grids = {"main": {"axes": {"rows": [2], "n": list(range(1, 9))}}}
    path = spec(code=code, grids=grids, name="specs/double", call="../ops.py:kernel")
    rules = {"version": 1, "specs": ["specs"]} | waiver(cases="*n=5", check="accuracy")
    write("release.yaml", yaml.safe_dump(rules))

    def shard(part, name, build="v1"):
        options = ("--shard", part, "--build-id", build, "--policy=release.yaml", f"--junitxml={name}.xml")
        assert command("kernelgate", "run", "specs", *options).status == 0

    def verdict(*names, blocked_by=None):
        outcome = command("kernelgate", "gate", *(f"{name}.xml" for name in names), "--policy=release.yaml", *outputs)
        assert outcome.status == bool(blocked_by), outcome.output
        assert (blocked_by or "7 of 8 cases passed, 1 waived") in outcome.output
        assert len(outcome.output.splitlines()) < 18
        assert (tmp_path / "summary.md").read_text().startswith("## kernelgate: DO NOT") == bool(blocked_by)

    outputs = ("--junitxml=merged.xml", "--markdown=summary.md")
    shard("1/2", "one"), shard("2/2", "two")
    verdict("one", "two")
    assert len(list(ET.parse(tmp_path / "merged.xml").iter("testcase"))) == 8
    assert command("kernelgate", "gate", "merged.xml", "--policy=release.yaml").status == 0
    assert command("kernelgate", "gate", "merged.xml", "--policy=release.yaml", *outputs).status == 4

    assert command("kernelgate", "gate", "merged.xml", "--policy=release.yaml", "--build-id=v2").status == 1
    write("cut.xml", (tmp_path / "two.xml").read_text()[:900])
    verdict("one", "two", "cut", blocked_by="cut off")
    assert "cut off" in command("kernelgate", "gate", "merged.xml", "--policy=release.yaml").output

    verdict("one", blocked_by="is a shard missing?")
    assert ET.parse(tmp_path / "merged.xml").getroot().get("failures") == "1"

    shard("2/2", "later", build="v2")
    verdict("one", "later", blocked_by="mix 2 builds")

    write("release.yaml", yaml.safe_dump(rules | waiver(cases="*n=5", expires=TODAY - datetime.timedelta(1))))
    verdict("one", "two", blocked_by="expired")
    write("release.yaml", yaml.safe_dump(rules))

    path.write_text(path.read_text().replace("tolerance: exact", "tolerance: {ulp: 1}"))
    verdict("one", "two", blocked_by="older or different spec")

    path.write_text(path.read_text().replace("device: cpu", "device: npu\n    emulate: true"))
    shard("1/1", "emulated")
    verdict("emulated", blocked_by="only emulated")


def test_a_required_check_that_no_gated_case_can_run_blocks(spec, report, write):
    cases = expand(loading.load(spec("values.py:returns")))
    found = junit.read([report("r.xml", cases, device="cpu", device_type="cpu")])
    rules = policy.load(write("release.yaml", "version: 1\nspecs: double.yaml\nrequire_checks: [bounds, racecheck]"))
    [blocker] = gate.decide(found, rules).blockers
    assert "requires the check racecheck, but no gated case" in blocker.text


@pytest.mark.parametrize(
    ("sanitized", "others", "ships"),
    [
        ({"kernels": ["a", "b"]}, {"kernels": ["b", "a"]}, True),
        ({"kernels": ["a", "b"]}, {"kernels": ["a"]}, False),
        ({}, {}, False),
        ({"kernels": ["a"]}, {"kernels": ["a"], "device": "NVIDIA B200"}, False),
        ({"kernels": ["a"], "failed": ["racecheck"]}, {"kernels": ["a"]}, False),
    ],
)
def test_a_clean_sanitizer_run_covers_cases_with_the_same_kernels(decide, report, sanitized, others, ships):
    extra = [report("others.xml", decide.cases[1:], **others)]
    keys = {"require_checks": ["racecheck"]} | waiver()
    decision = decide(under("racecheck") | sanitized, others=[], extra=extra, **keys)
    assert (not decision.blockers) == ships
    assert any("for 2 cases, racecheck ran on another case" in note.text for note in decision.notes) == ships


@pytest.mark.parametrize(("why", "ships"), [({}, True), ({"not_run": {"batch": "inconclusive: ragged"}}, False)])
def test_batch_is_owed_only_where_it_was_promised(decide, why, ships):
    assert (not decide({"checks": set(CHECKS) - {"batch"}} | why).blockers) == ships


def test_the_bundled_policy_loads(request):
    rules = policy.load(request.config.rootpath / "conformance/release.yaml")
    assert {case.implementation for case in rules.left_out} == {"ascend"}


@pytest.mark.parametrize("result", ["passed", "skipped"], ids=["as a pass", "as a skip"])
def test_a_refusal_is_no_pass_in_either_form(decide, tmp_path, result):
    decision = decide(REJECTS | {"result": result})
    assert (decision.headline, decision.summary.split(": ")[1][:30]) == ("SHIP", "2 of 3 cases passed, 1 refused")
    found = junit.read([tmp_path / "first0.xml"])
    assert "1 refused</p>" in page.render(found, None)
    (tmp_path / "merged.xml").write_bytes(junit.merged(found, None))
    assert ET.parse(tmp_path / "merged.xml").getroot().get("skipped") == "1"
    assert [record.outcome for record in junit.read([tmp_path / "merged.xml"]).records] == ["rejected"]


@pytest.mark.parametrize(
    ("identifier", "keys", "ships"),
    [
        ("double/impl/explored/rows=9,n=1", {}, False),
        ("double/impl/explored/rows=9,n=1", waiver(check="bounds"), True),
        ("double/impl/explored/rows=9,n=1", {"cases": "*/main/*"}, True),
        ("double/other/explored/rows=9,n=1", {}, True),
    ],
)
def test_a_failure_that_explore_found_in_a_gated_kernel_blocks(decide, report, identifier, keys, ships):
    decision = decide({}, extra=[report("found.xml", [identifier], **FAILS)], **keys)
    assert (not decision.blockers) == ships, decision.text()


def test_the_page_says_ship_only_where_the_gate_does(decide, command, tmp_path):
    decide({})
    both = ("first0.xml", "NVIDIA H100.xml")

    def headline(*words):
        command("kernelgate", "report", *words, "--output=page.html")
        return (tmp_path / "page.html").read_text().partition("<h1>")[2].partition("<")[0]

    assert headline(*both, "--policy=release.yaml", "--build-id=b1") == "SHIP"
    assert headline(*both, "--policy=release.yaml", "--build-id=") == ""
    assert headline(*both, "--policy=release.yaml", "--build-id=b2") == "DO NOT SHIP"
    assert headline(*both, "--build-id=b2") == "FAILED"
    command("kernelgate", "gate", *both, "--policy=release.yaml", "--build-id=b2", "--junitxml=merged.xml")
    assert headline("merged.xml", "--policy=release.yaml") == "DO NOT SHIP"
    command("kernelgate", "gate", both[0], "--policy=release.yaml", "--junitxml=merged.xml")
    assert headline("merged.xml") == "FAILED"


@pytest.fixture
def of_softmax(write):
    """Loads a policy for a spec whose generated cases are those of the bundled `softmax`."""
    write("mine.yaml", "{version: 1, extends: softmax, implementations: {impl: {call: 'a:b'}}}")
    return lambda **keys: policy.load(write("p.yaml", yaml.safe_dump({"version": 1, "specs": "mine.yaml"} | keys)))


@pytest.mark.parametrize(
    "pattern",
    ["mine/impl/sweep/rows=123,n=457,dtype=float16,x.layout=sliced", "*/sweep/rows=123,n=457,*", "*,n=45789,*"],
)
def test_a_pattern_for_cases_that_another_release_generated_fails_closed(of_softmax, pattern):
    waiving, choosing = of_softmax(**waiver(cases=pattern)), of_softmax(cases=[pattern, "*/models/*"])
    assert "waives nothing" in waiving.warnings[0] and not any(waiving.waivers(case.id) for case in waiving.cases)
    assert "gated in its place" in choosing.warnings[0]
    assert {"sweep", "models"} <= {case.grid for case in choosing.cases} - {case.grid for case in choosing.left_out}
    assert "data" in {case.grid for case in choosing.left_out}


@pytest.mark.parametrize(
    "pattern", ["*/swep/*", "mine/impel/sweep/*", "*/sweep/rowz=1,*", "*dtype=flaot16*", "*/models/rows=123,*", "n=1"]
)
def test_a_typo_beside_generated_cases_is_still_an_error(of_softmax, pattern):
    with pytest.raises(SpecError, match="matches no case"):
        of_softmax(**waiver(cases=pattern))


def test_a_case_with_no_plan_is_reported_by_name(spec, report, write):
    grids = {"main": {"axes": {"rows": [1], "n": list(range(1, 201))}}}
    path = report("all.xml", expand(loading.load(spec("values.py:returns", "cuda", grids=grids))))
    spec("values.py:returns", "cuda", grids=grids, params={"_share": "1 / (n - 101)"})  # loading plans only some cases
    rules = policy.load(write("release.yaml", "{version: 1, specs: double.yaml}"))
    with pytest.raises(SpecError, match=r"division by zero.*n=101"):
        gate.decide(junit.read([path]), rules)
