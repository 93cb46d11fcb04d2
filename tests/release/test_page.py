"""The HTML report, in a real browser."""

import re
import shutil
import subprocess

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Judged
from kernelgate.spec import loading

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "</script><img src=x onerror=alert(1)>"
FAILS = {"failed": ["bounds"]}
EMULATED = {"evidence": "emulated", "device": "cpu"}


@pytest.fixture
def page(command, tmp_path):
    """Opens the page of some reports. Any script error, dialog or request fails the test."""
    api = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    trouble = []
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        tab = browser.new_context(offline=True).new_page()
        for event in ("pageerror", "dialog"):
            tab.on(event, lambda item: trouble.append(item))
        tab.on("request", lambda request: request.url.startswith(("file:", "about:")) or trouble.append(request.url))

        def open_page(*arguments):
            assert command("kernelgate", "report", *arguments, "--output=page.html").status == 0
            tab.goto((tmp_path / "page.html").as_uri())
            return tab

        yield open_page
        browser.close()
    assert not trouble


def rows(tab):
    return [" ".join(text.split()) for text in tab.locator(".case > summary").all_inner_texts()]


def cells(tab):
    return [" ".join(text.split()) for text in tab.locator("#matrix td[data-column]").all_inner_texts()]


def policy(write, text=""):
    return "--policy", write("release.yaml", f"version: 1\nspecs: [double.yaml]\n{text}")


def test_a_fault_leads_the_page_and_its_copied_command_reproduces_it(page, spec, run, write, tmp_path, environment):
    code = f"def kernel(x, n):\n    print({HOSTILE!r})\n    x = x + x\n    x[:, -1] += n % 2\n    return x"
    grids = {"main": {"axes": {"rows": [9, 6], "n": [37, 38]}}}
    run(spec(code=code, device="npu", implementation={"emulate": True}, grids=grids), "--build-id", HOSTILE)
    tab = page("report.xml", *policy(write))
    assert tab.inner_text("body").startswith("DO NOT SHIP")
    assert HOSTILE in tab.inner_text("header") and HOSTILE in tab.inner_text(".detail")
    assert tab.locator("img").count() == 0
    assert cells(tab) == ["2 failed 2 unproven"]
    assert tab.locator("#margins rect").count() == 2
    assert tab.locator(".fault > summary").all_inner_texts() == [
        "wrong: double/impl, 2 cases: accuracy: wrong values in y"
    ]
    assert "All have\nn=37\nSmallest\ndouble/impl/main/rows=6,n=37" in tab.inner_text(".fault")

    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for key in ("Tab", "Tab", "Tab", "Enter"):  # the fault, its command, and the button
        tab.keyboard.press(key)
    tab.wait_for_selector("text=Copied")
    copied = tab.evaluate("navigator.clipboard.readText()")
    again = subprocess.run(copied, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert again.returncode == 1 and "1 failed" in again.stdout and "rows=6,n=37" in again.stdout

    tab.click(".fault dd a")
    tab.wait_for_selector(".count:text('1 to 1 of 1')")
    tab.keyboard.press("Tab")
    assert tab.evaluate("document.activeElement.name") == "text"
    painted = tab.evaluate("""() => {
        const canvas = document.querySelector("canvas");
        const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [...Array(data.length / 4).keys()].filter((i) => data[4 * i + 3]).map((i) => i % canvas.width);
    }""")
    assert painted == [36] * 6
    assert tab.get_attribute("canvas", "aria-label") == "Wrong elements lie within rows 0 to 5 and columns 36 to 36."
    assert tab.locator(".map span").all_inner_texts() == ["0", "5", "0", "36"]


def test_every_view_of_20000_cases_has_a_link(page, report):
    report("all/a.xml", [f"Op{i % 4}/mine/grid/n={i}" for i in range(19_700)])
    report("all/b.xml", [f"Op0/other/grid/n={i}" for i in range(300)], failed=["repeat"])
    tab = page("all")

    def shows(count):
        tab.wait_for_selector(f".count:text-is('{count}')")

    assert tab.inner_text("h1") == "FAILED" and tab.locator(".fault").count() == 1
    shows("1 to 100 of 20,000")
    assert tab.locator(".case").count() == 100
    tab.get_by_label("Failed check").select_option("repeat")
    tab.locator(".next").last.click()
    shows("101 to 200 of 300")
    link = tab.url
    tab.click("#matrix a[href*='spec=Op1']")
    shows("1 to 100 of 4,925")
    assert tab.input_value("[name=check]") == ""
    tab.go_back()
    shows("101 to 200 of 300")
    assert (tab.input_value("[name=check]"), tab.input_value("[name=spec]")) == ("repeat", "")
    tab.click("#clear")
    shows("1 to 100 of 20,000")
    tab.fill("[name=text]", "oP1/*n=19697")
    assert tab.locator(".case code").all_inner_texts() == ["Op1/mine/grid/n=19697"]
    tab.goto("about:blank")
    tab.goto(link)
    shows("101 to 200 of 300")


@pytest.fixture
def cases(spec):
    return expand(
        loading.load(spec("values.py:returns", "cuda", grids={"main": {"axes": {"rows": [1], "n": [1, 2, 3]}}}))
    )


@pytest.mark.parametrize(
    ("first", "rules", "headline", "counts"),
    [
        ({}, "", "SHIP", ["3 passed"]),
        (FAILS, "waivers: [{cases: '*n=1', reason: known, expires: 2999-01-01}]", "SHIP", ["1 waived 2 passed"]),
        (EMULATED, "evidence: emulated", "SHIP (on emulated evidence)", ["2 passed", "1 passed"]),
        ({"error": "the oracle raised"}, "", "DO NOT SHIP", ["1 error 2 passed"]),
        ({"evidence": "rejected", "checks": ["run"], "refusal": "ValueError: n"}, "", "SHIP", ["1 refused 2 passed"]),
        (None, "", "DO NOT SHIP", ["1 no result 2 passed"]),
        ({}, "devices: {cuda: ['*H100*', '*B200*']}", "DO NOT SHIP", ["3 no result", "3 passed"]),
        ({"device": "NVIDIA B200"}, "devices: {cuda: '*B200*'}", "DO NOT SHIP", ["2 no result 1 passed", "2 passed"]),
    ],
    ids=["ships", "waived", "emulated", "error", "refused", "lost shard", "lost model", "two models"],
)
def test_each_state_on_a_phone(page, report, write, cases, first, rules, headline, counts):
    report("all/rest.xml", cases[1:])
    if first is not None:
        report("all/first.xml", cases[:1], **first)
    tab = page("all", *policy(write, rules))
    tab.set_viewport_size({"width": 360, "height": 700})
    assert (tab.inner_text("h1"), cells(tab)) == (headline, counts)
    assert tab.locator("td.blocks").count() == tab.locator(".blocker .command").count() == (headline == "DO NOT SHIP")
    assert tab.evaluate("[document.documentElement, matrix.parentElement].every((e) => e.scrollWidth <= e.clientWidth)")


@pytest.mark.parametrize(
    "result",
    [{"evidence": "rejected", "checks": ["run"]}, {"judged": {"y": Judged(0)}}],
    ids=["all refused", "all ignored"],
)
def test_an_implementation_that_proved_nothing_is_not_green(page, report, write, cases, result):
    tab = page(report("all.xml", cases, **result), *policy(write))
    assert cells(tab) == ["3 unproven"] and tab.locator("td.blocks").count() == 1
    assert "0 of 3 cases passed, 0 waived, 3 blocking" in tab.inner_text("header")
    assert "judged" in tab.inner_text(".detail .bad")


def test_a_failure_outside_the_policy_is_shown_and_does_not_block(page, report, write, cases):
    paths = report("first.xml", cases[:1], **FAILS), report("rest.xml", cases[1:])
    tab = page(*paths, *policy(write, "cases: ['*n=2', '*n=3']"))
    assert (tab.inner_text("h1"), cells(tab)) == ("SHIP", ["1 failed outside the policy 2 passed"])
    assert tab.locator("td.blocks").count() == 0


def test_a_skip_that_blocks_comes_first_with_its_whole_remedy(page, report, write, cases):
    skip = {"skip": "it is not built: in the checkout, run: make", "evidence": "none", "checks": []}
    report("all/passes.xml", cases[::2])
    report("all/skips.xml", cases[:2], **skip)
    tab = page("all", *policy(write))
    assert tab.inner_text(".blocker summary") == "1 case skipped: it is not built: in the checkout, run: make"
    assert [row.split(" double")[0] for row in rows(tab)] == ["blocking skip", "skipped", "passed", "passed"]
    assert "--case double/impl/main/rows=1,n=2 --require=cuda --build-id=b1" in tab.inner_text(".detail .command")


def test_a_pass_shows_its_closest_rule_and_what_was_reached(page, spec, run, report):
    tensor = {"shape": ["rows", "n"], "dtype": "float32"}
    code = """
        def oracle(x):
            return x.exp()

        def kernel(x, n):
            assert n < 9, f"{n} is wide"
            return x.exp()
    """
    run(
        spec(
            code=code,
            oracle="ops.py:oracle",
            grids={"main": {"axes": {"rows": [6], "n": [8, 9, 10]}, "may_reject": {"match": "wide"}}},
            inputs={"x": tensor | {"grad": True}},
            outputs={"y": tensor},
        )
    )
    report("paths.xml", ["op/cuda/grid/n=1"], kernels=["tile<a1>", "reduce"])
    tab = page("report.xml", "paths.xml")
    coverage = " ".join(tab.text_content("#margins").split())
    assert "2 cases: AssertionError: 9 is wide" in coverage and "Backward pass, in 1 case: deterministic" in coverage
    assert re.search(r"y: 2\d as a rule", coverage) and "1 path reached 1 case: reduce tile<a1>" in coverage
    tab.click(".case:has-text('n=8') > summary")
    assert re.search(r"Closest to its limit: (y|x.grad): the rule auto", tab.inner_text(".detail"))
    assert tab.locator(".detail tr > th:first-child").all_inner_texts() == ["output", "x.grad", "y"]
