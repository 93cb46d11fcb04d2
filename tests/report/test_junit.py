"""A result survives its way through JUnit, and reports of earlier releases are upgraded as they are read."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.selection import Selection
from kernelgate.model.errors import printable
from kernelgate.model.findings import Finding, Grade, Kind, Origin
from kernelgate.model.records import Omission
from kernelgate.model.verdict import Judged, Settings, Timing, Verdict
from kernelgate.plugin.options import Options
from kernelgate.release.problems import missing_checks
from kernelgate.report import groups, junit
from kernelgate.report.failures import headline
from kernelgate.report.properties import decode, encode, upgraded
from kernelgate.spec.vocabulary import CHECKS

STORED = Path(__file__).parents[1] / "stored"
CASE = "op/mine/grid/n=1"

TEXT = st.text(max_size=30).map(printable)
CHECK = st.sampled_from(CHECKS)
OUTPUT = st.sampled_from(["y", "x.grad", "judged", "a.judged"])
POSITIVE = st.floats(1e-9, 1e9)
ORIGIN = st.none() | st.builds(Origin.of, st.builds(ValueError, st.text(max_size=300)))
VERDICTS = st.builds(
    Verdict,
    findings=st.lists(
        st.builds(Finding, CHECK, st.sampled_from(Kind), st.none() | OUTPUT, TEXT, ORIGIN, st.sampled_from(Grade)),
        max_size=3,
    ),
    error=st.none() | TEXT.map("it raised {}".format),
    skip=st.none() | st.just("why"),
    device=TEXT,
    evidence=st.sampled_from(["hardware", "emulated", "rejected", "none"]),
    checks=st.lists(CHECK, unique=True),
    not_run=st.dictionaries(CHECK, TEXT | st.just("inconclusive: why"), max_size=3),
    margin=st.none() | st.floats(min_value=0, max_value=1e300) | st.just(float("inf")),
    figures=st.dictionaries(OUTPUT, st.dictionaries(st.sampled_from(["cosine", "spread"]), st.floats(-9, 9))),
    judged=st.dictionaries(OUTPUT, st.builds(Judged, st.integers(0, 9), st.sampled_from(["", "it is empty"]))),
    timing=st.none() | st.builds(Timing, POSITIVE, POSITIVE, POSITIVE, POSITIVE),
    refusal=TEXT,
    kernels=st.sampled_from([(), ("a", "b<1>")]),
    after=st.sampled_from([(), (CASE, CASE + "0")]),
    left_out=st.sampled_from([(), ("bias", "nan")]),
    stand_in=st.sampled_from(["", "x.layout=dense"]),
    is_shape_judged=st.booleans(),
)


@given(VERDICTS)
def test_a_record_keeps_its_properties_outcome_and_fault(verdict):
    options = Options(Selection(), Settings(seed=7), None, "<b>", None)
    record = options.record(SimpleNamespace(id=CASE, device="cuda"), None, verdict)
    again = decode(dict(encode(record)), ["skipped"] if verdict.skip else [])
    assert dict(encode(again)) == dict(encode(record))
    assert (again.outcome, again.fault, again.verdict.has_compared) == (
        record.outcome,
        record.fault,
        verdict.has_compared,
    )
    assert not record.has_failed or headline(again.verdict) == headline(verdict)


def test_the_gate_does_not_depend_on_the_wording_of_a_reason(report):
    keys = {"checks": set(CHECKS) - {"graph"}, "device_type": "xpu"}
    for omission, missing in ((Omission.DEVICE, []), (Omission.INCONCLUSIVE, ["graph"])):
        path = report("r.xml", [CASE], not_run={"graph": "xpu has no graphs"}, omissions={"graph": omission}, **keys)
        assert missing_checks(junit.read([path]).records[0]) == missing


@pytest.mark.parametrize(
    ("folder", "cause", "said"),
    [
        (
            "1",
            "accuracy: y: N of N elements are wrong (the rule ulp: N)",
            "6 of 6 elements are wrong (the rule ulp: 1)",
        ),
        ("0.2.0", "accuracy: wrong values in y", "8 of 8 elements are wrong"),
    ],
)
def test_an_earlier_releases_report_gains_todays_properties(folder, cause, said):
    records = junit.read([STORED / folder / "report.xml"]).records
    [group] = groups.by_fault(records, [])
    assert group.fault.cause == cause and group.facts["it says"].startswith(f"wrong: accuracy failed on cpu: y: {said}")
    assert records[0].omissions["graph"] is Omission.DEVICE


@pytest.mark.parametrize(
    ("said", "grade"),
    [
        ({"thread": "a call from a new thread raised E", "graph": "graph capture raised E"}, "limited"),
        ({"graph": "graph capture raised E", "run": "graph capture raised E"}, "wrong"),
        ({"thread": "called from a new thread, it is wrong"}, "wrong"),
        ({"repeat": "a later call on the same inputs gave another result"}, "wrong"),
    ],
)
def test_a_failure_with_no_grade_gets_one(said, grade):
    properties = {"report_version": "1", "failed_checks": ",".join(said)}
    assert upgraded(properties | {f"failure.{check}": text for check, text in said.items()}, "")["grade"] == grade


@pytest.mark.parametrize(
    ("properties", "words"),
    [({"margin": "small"}, "'small'"), ({"output.y.judged": "9.5"}, "'9.5'"), ({"omissions": "graph=x"}, "'x'")],
)
def test_a_value_that_cannot_be_read_is_named_with_its_file_and_case(report, properties, words):
    [problem] = junit.read([report("r.xml", [CASE], properties=properties)]).problems
    assert re.search(f"r.xml: the testcase '{CASE}': .*{words}", problem)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize("entities", ['<!ENTITY e9 SYSTEM "secret.txt">', f'<!ENTITY e0 "secret">{LAUGHS}'])
def test_entities_neither_read_files_nor_fill_memory(report, write, entities):
    write("secret.txt", "secret")
    body = report("r.xml", [CASE], failed=["bounds"]).read_text().partition("?>")[2].replace("</fail", "&e9;</fail")
    found = junit.read([write("r.xml", f"<!DOCTYPE testsuites [{entities}]>{body}")])
    assert not found.records and "not a JUnit report" in found.problems[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_was_wrapped_indented_and_saved_again_merges_whole(report, tmp_path, encoding):
    root = ET.Element("testsuites")
    root.append(ET.parse(report("r.xml", [CASE], failed=["bounds"], build_id="µ")).getroot())
    ET.SubElement(ET.SubElement(root, "testcase", name="theirs", time="1,200.5"), "error")
    ET.indent(root)
    (tmp_path / "r.xml").write_text(ET.tostring(root, encoding="unicode"), encoding, newline="\r\n")
    (tmp_path / "merged.xml").write_bytes(junit.merged(junit.read([tmp_path / "r.xml"]), None))
    merged, totals = junit.read([tmp_path / "merged.xml"]), ET.parse(tmp_path / "merged.xml").getroot().attrib
    assert (merged.builds, [*merged.other_failures], merged.records[0].outcome) == (["µ"], ["theirs"], "failed")
    assert {"tests": "2", "failures": "1", "errors": "1", "time": "1200.5"}.items() <= totals.items()


TESTCASE = st.just("<testcase name='{}'><properties><property name='a'>b</property></properties></testcase>")
SUITES = st.recursive(
    TESTCASE | st.just("<other/>"),
    lambda inner: st.lists(inner).map(lambda some: f"<testsuite>{''.join(some)}</testsuite>"),
)


@given(SUITES, st.integers(1, 300))
def test_each_testcase_is_read_whole_and_in_order_wherever_a_chunk_ends(tmp_path_factory, body, chunk):
    names = list(map(str, range(body.count("{}"))))
    (path := tmp_path_factory.getbasetemp() / "chunks.xml").write_text(
        f"<testsuites>{body.format(*names)}</testsuites>"
    )
    with mock.patch.object(junit, "_CHUNK", chunk):
        found = [(element.get("name"), junit._properties(element)) for element in junit._testcases(path)]
    assert found == [(name, {"a": ""}) for name in names]
