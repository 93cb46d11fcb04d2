"""The HTML report, in a real browser."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgate import cli
from kernelgate.cases.expansion import expand
from kernelgate.model.configs import Status
from kernelgate.model.findings import Finding, Grade
from kernelgate.model.verdict import Judged
from kernelgate.spec import loading

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "</script><img src=x onerror=alert(1)>"
FAILS = {"failed": ["bounds"]}
EMULATED = {"evidence": "emulated", "device": "cpu"}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """Opens the page of some reports. Any script error, dialog or request fails the test."""
    monkeypatch.chdir(tmp_path)
    trouble = []
    with browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]) as context:
        tab = context.new_page()
        for event in ("pageerror", "dialog"):
            tab.on(event, lambda item: trouble.append(item))
        tab.on("request", lambda request: request.url.startswith(("file:", "about:")) or trouble.append(request.url))

        def open_page(*arguments):
            assert not cli.app(["report", *map(str, arguments), "--output=page.html"], standalone_mode=False)
            tab.goto((tmp_path / "page.html").as_uri())
            return tab

        yield open_page
    assert not trouble


def texts(tab, selector):
    return [" ".join(text.split()) for text in tab.locator(selector).all_inner_texts()]


def shows(tab, count):
    tab.wait_for_selector(f".count:text-is('{count}')")


def rows(tab):
    return texts(tab, ".case > summary")


def cells(tab):
    return texts(tab, "#matrix td[data-column]")


def policy(write, text=""):
    return "--policy", write("release.yaml", f"version: 1\nspecs: [double.yaml]\n{text}")


def test_a_faults_copied_command_reproduces_it(page, spec, run, write, tmp_path, environment):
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
        "Fault 1 wrong double/impl, 2 cases: accuracy: wrong values in y"
    ]
    assert "All have\nn=37\nSmallest\ndouble/impl/main/rows=6,n=37" in tab.inner_text(".fault")

    tab.focus(".fault > summary")
    for key in ("Tab", "Tab", "Enter"):  # its command, and the button
        tab.keyboard.press(key)
    tab.wait_for_selector("text=Copied")
    copied = tab.evaluate("navigator.clipboard.readText()")
    again = subprocess.run(copied, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert again.returncode == 1 and "1 failed" in again.stdout and "rows=6,n=37" in again.stdout

    tab.click(".fault dd a")
    tab.wait_for_selector(".count:text('1 to 1 of 1')")
    tab.keyboard.press("Tab")
    assert tab.evaluate("document.activeElement.name") == "outcome"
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

    assert tab.inner_text("h1") == "FAILED" and tab.locator(".fault").count() == 1
    shows(tab, "1 to 100 of 20,000")
    assert tab.locator(".case").count() == 100
    tab.get_by_label("Failed check").select_option("repeat")
    tab.locator(".next").last.click()
    shows(tab, "101 to 200 of 300")
    link = tab.url
    tab.click("#matrix a[href*='spec=Op1']")
    shows(tab, "1 to 100 of 4,925")
    assert tab.input_value("[name=check]") == ""
    tab.go_back()
    shows(tab, "101 to 200 of 300")
    assert (tab.input_value("[name=check]"), tab.input_value("[name=spec]")) == ("repeat", "")
    tab.click("#clear")
    shows(tab, "1 to 100 of 20,000")
    tab.fill("[name=text]", "oP1/*n=19697")
    assert tab.locator(".case code").all_inner_texts() == ["Op1/mine/grid/n=19697"]
    tab.goto("about:blank")
    tab.goto(link)
    shows(tab, "101 to 200 of 300")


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


def test_a_nan_is_an_infinite_error_and_commands_work_in_the_pages_folder(page, spec, write, tmp_path, environment):
    def shell(line):
        return subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)

    write("sub/my_ops.py", "def kernel(x):\n    return (x + x).index_fill(1, x.new_zeros(1).long(), float('nan'))")
    spec("my_ops:kernel", name="sub/double", outputs={"y": {"shape": ["rows", "n"], "dtype": "float32"}})
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    shell("cd sub && kernelgate run double.yaml --case-timeout 77 --junitxml=../report.xml")
    tab = page("report.xml", "--policy", write("release.yaml", "{version: 1, specs: sub/double.yaml}"))
    assert 'name="output.y.max_error" value="inf"' in (tmp_path / "report.xml").read_text()
    assert texts(tab, ".detail td")[1::2][:2] == ["∞", "∞"] and str(tmp_path) in tab.inner_text("main")
    for line in (tab.inner_text(".blocker pre"), tab.inner_text(".fault pre")):
        assert "--case-timeout=77" in line and "6 of 222 elements are wrong" in shell(line).stdout
    assert len([*tmp_path.glob("rerun-*.xml")]) == 1


def test_figures_near_1_stay_on_their_side(page, report):
    report("all/a.xml", ["a/mine/g/n=1"], failed=["accuracy"], margin=1.003, figures={"y": {"match_rate": 0.99999}})
    report("all/b.xml", ["b/mine/g/n=1"], margin=0.9996)
    report("all/c.xml", ["c/mine/g/n=1"], **FAILS)
    tab = page("all")
    assert [row.split("margin ")[1] for row in rows(tab)] == ["1.003", "0.25 in the first call", "0.9996"]
    assert [text.split("worst ")[1] for text in texts(tab, "#margins figcaption")] == ["1.003", "0.25", "0.9996"]
    assert texts(tab, "#margins .bad") == ["Of those within it, 1 case failed in another way."]
    assert "0.99999" in texts(tab, ".detail td")


def test_a_failed_check_has_its_message_its_count_and_its_link(page, write, command):
    tests = """
        import torch, kernelgate

        def test_double():
            for error in (0, 1):
                kernelgate.check(lambda x: x + x + error, lambda x: 2 * x, (torch.ones(3),), tolerance="exact")

        def test_other():
            assert not "its own words"
    """
    command("pytest", write("test_it.py", tests), "--junitxml=report.xml")
    tab = page("report.xml")
    assert texts(tab, "header p")[0] == "2 failed, 1 passed" and cells(tab) == ["1 failed", "1 failed 1 passed"]
    assert tab.inner_text(".fault pre").endswith("pytest test_it.py::test_double")
    tab.click(".blocker a:text('List them')")
    shows(tab, "1 to 2 of 2")
    assert "[0] got 3, expected 2" in tab.inner_text(".detail").replace(".0", "") and tab.locator("canvas").count() == 1
    tab.fill("[name=text]", "test_other")
    assert "its own words" in tab.inner_text(".detail")


def test_mixed_builds_name_their_reports(page, report, write, cases):
    report("all/new.xml", cases[:2], build_id="v2"), report("all/old.xml", cases[2:], build_id="v1")
    tab = page("all", *policy(write))
    why = "the reports mix 2 builds: 'v1' in all/old.xml; 'v2' in all/new.xml"
    assert texts(tab, ".blocker summary") == [why]
    assert why in tab.inner_text("header") and "0 blocking" not in tab.inner_text("header")
    tab.get_by_label("Build").select_option("v1")
    assert "Report: all/old.xml (v1)" in tab.inner_text(".detail")


@pytest.fixture
def troubled(page, report):
    """The page of 8 faults, of which the last two are milder, in 30 specs."""
    report("all/passes.xml", [f"op{n % 30}/mine/g/n={n}" for n in range(300)])
    for n, grade in enumerate([*[Grade.WRONG] * 6, Grade.IMPRECISE, Grade.LIMITED]):
        finding = Finding("accuracy", "wrong_values", "y", "because", grade=grade)
        report(f"all/{n}.xml", [f"op{n}/mine/g/n=0{n}"], findings=(finding,), reproduce=f"run {n}")
    return page("all")


def test_what_blocks_is_open_on_the_first_screen(page, report, write, cases):
    for case, check in zip(cases, ("bounds", "inputs", "repeat"), strict=True):
        report(f"all/{check}.xml", [case], failed=[check])
    tab = page("all", *policy(write))
    assert texts(tab, "h2")[:2] == ["What blocks", "Faults"]
    boxes = [command.bounding_box() for command in tab.locator(".blocker .command").all()]
    assert len(boxes) == 3 and all(box["y"] + box["height"] < tab.viewport_size["height"] for box in boxes)


def test_a_fault_has_one_number_everywhere_and_its_grade(troubled):
    tab = troubled
    title = "op6/mine, 1 case: accuracy: wrong values in y"
    assert texts(tab, "header p")[1] == "8 distinct faults: 6 wrong 1 imprecise 1 limited"
    assert texts(tab, ".fault > summary")[6] == f"Fault 7 imprecise {title}"
    tab.click(".blocker a:text('Fault 7')")
    tab.wait_for_selector("#fault-7 dd:text('imprecise: the right formula')")
    tab.select_option("[name=fault]", label=f"7: {title}")
    assert [row.split(" op")[0] for row in rows(tab)] == ["failed imprecise: accuracy (fault 7)"]
    tab.click("#matrix a:text('1 limited')")
    tab.wait_for_selector(".case summary:has-text('limited: accuracy (fault 8)')")
    assert tab.input_value("[name=grade]") == "limited" and len(rows(tab)) == 1


def test_copied_turns_back_to_copy(troubled):
    troubled.clock.install()
    troubled.click("#fault-2 button")
    troubled.wait_for_selector("#fault-2 button:text-is('Copied')")
    assert troubled.evaluate("navigator.clipboard.readText()") == "run 1"
    troubled.clock.fast_forward(3000)
    assert set(texts(troubled, ".fault[open] button")) == {"Copy"}


def test_back_returns_to_the_readers_place(troubled):
    tab = troubled

    def place():
        return (
            tab.evaluate("[Math.round(scrollY), document.activeElement.textContent]"),
            rows(tab),
            texts(tab, "[open] code"),
        )

    def follow(link):
        link.scroll_into_view_if_needed()
        link.focus()
        before = place()
        link.press("Enter")
        tab.wait_for_function("() => document.activeElement.id === 'cases-title'")
        return before

    in_the_table = follow(tab.locator("#matrix a[href*='op20']"))
    shows(tab, "1 to 10 of 10")
    tab.click("#clear")
    shows(tab, "1 to 100 of 308")
    tab.locator(".case > summary").nth(60).click()
    in_the_list = follow(tab.locator(".case").nth(60).locator("a"))
    for steps, before in ((1, in_the_list), (2, in_the_table)):
        for _ in range(steps):
            tab.go_back()
        tab.wait_for_function("(y) => Math.round(scrollY) === y", arg=before[0][0], timeout=5000)
        assert place() == before and before[0][0] > 1000


def test_the_filters_are_within_three_tabs(troubled):
    def focus_after(*keys):
        for key in keys:
            troubled.keyboard.press(key)
        return troubled.evaluate("document.activeElement.name")

    assert focus_after("Tab") == "text"
    troubled.keyboard.type("op7/")
    shows(troubled, "1 to 11 of 11")
    assert 0 < troubled.locator(".case").first.bounding_box()["y"] < troubled.viewport_size["height"]
    assert focus_after("Enter", "Tab") == "outcome"
    troubled.click("nav a:text('Results')")
    assert len(rows(troubled)) == 11  # going to another part leaves the filters as they are


def luminance(colour):
    channels = [c / 12.92 if c < 0.04 else ((c + 0.055) / 1.055) ** 2.4 for c in (value / 255 for value in colour)]
    return 0.05 + sum(weight * channel for weight, channel in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_shade_of_a_map_stands_out(page, report, scheme):
    tab = page(report("r.xml", ["op/mine/g/n=1"], error_maps={"y": "900;123456789"}, **FAILS))
    tab.emulate_media(color_scheme=scheme)
    background = [
        *map(int, re.findall(r"\d+", tab.evaluate("getComputedStyle(document.querySelector('nav')).backgroundColor")))
    ]
    pixels = tab.evaluate("[...document.querySelector('canvas').getContext('2d').getImageData(0, 0, 9, 1).data]")
    assert (max(background) < 64) == (scheme == "dark")
    for *colour, alpha in zip(*[iter(pixels)] * 4, strict=True):
        seen = [(own * alpha + behind * (255 - alpha)) / 255 for own, behind in zip(colour, background, strict=True)]
        darker, lighter = sorted(map(luminance, (seen, background)))
        assert lighter / darker >= 3  # what WCAG asks of a graphic


def test_a_tuners_configs_are_counted_and_lead_to_their_failures(page, report):
    usual = {"mm:B=32": Status.PASSED, "mm:B=256": Status.NOT_APPLICABLE}
    report("all/a.xml", ["op/mine/g/n=1", "op/mine/g/n=2"], configs=usual | {"mm:B=64": Status.PASSED})
    report("all/b.xml", ["op/mine/g/n=3"], failed=["configs"], configs=usual | {"mm:B=64": Status.FAILED})
    tab = page("all")
    assert texts(tab, ".configs tr")[1:] == [
        "mm:B=64 1 failed 2 passed",
        "mm:B=256 never judged 3 not applicable",
        "mm:B=32 3 passed",
    ]
    assert "Failing configs\nmm:B=64" in tab.inner_text(".fault")
    tab.click(".configs a")
    shows(tab, "1 to 1 of 1")
    assert "Configs failed: 1 mm:B=64" in texts(tab, ".detail")[0]


def test_the_picture_shows_each_octave_of_each_dtype(page, spec, report, write):
    axes = {"rows": [1], "n": [1, 5, 6, 20], "dtype": ["bfloat16", "float16"], "x.layout": ["dense"]}
    domain = {"axes": {"rows": [1, 2], "n": {"range": [1, 100]}, "dtype": ["bfloat16", "float16", "float32"]}}
    tensor = {"shape": ["rows", "n"], "dtype": "dtype"}
    keys = {"domain": domain, "grids": {"g": {"axes": axes}}, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    cases = expand(loading.load(spec("values.py:returns", "cuda", **keys)))
    report("all/passed.xml", [*cases[:5], cases[6]])
    report("all/failed.xml", [cases[5]], **FAILS)
    report("all/refused.xml", [cases[7]], evidence="rejected", checks=["run"])
    tab = page("all", *policy(write))

    def chart(axis):
        lines = tab.locator(f"[data-axis={axis}] tr").all()
        return [" ".join(text.strip() or "." for text in line.locator("th, td").all_inner_texts()) for line in lines]

    assert chart("n") == [
        ". 1 2 4 8 16 32 64",
        "bfloat16 ✓ . ✓ . ✓ . .",
        "float16 ✓ . ✕ . \u2013 . .",
        "float32 . . . . . . .",
    ]
    assert chart("rows") == [". 1 2", "bfloat16 ✓ .", "float16 ✕ .", "float32 . ."]
    assert chart("layout") == [". dense", "x ✕"]
    assert tab.inner_text("[data-axis=n] caption") == "n judged from 1 to 20; promised from 1 to 100"
    tab.click("[title='n=4 to 7, dtype=float16: 1 failed, 1 passed']")
    shows(tab, "1 to 2 of 2")
    assert texts(tab, ".case > summary code") == [cases[5].id, cases[3].id]
    tab.set_viewport_size({"width": 320, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("kernel", "tensors"), [("def kernel(x): return x * 2", ["x"]), ("def kernel(x, y): y.copy_(x * 2)", ["x", "y"])]
)
def test_the_layout_of_a_buffer_that_the_kernel_does_not_take_is_not_proved(page, spec, run, kernel, tensors):
    axes = {"rows, n, x.layout, y.layout": [[2, 3, "sliced", "sliced"]]}
    assert run(spec(code=kernel, grids={"g": {"axes": axes}})).status == 0
    assert texts(page("report.xml"), "[data-axis=layout] tr:has(.passed) th") == tensors


def test_a_pass_that_the_gate_does_not_accept_proves_nothing(page, report, write, cases):
    tab = page(report("all.xml", cases, **EMULATED), *policy(write))
    assert tab.locator(".chart .unjudged").count() == 4 and not tab.locator(".chart .passed").count()
