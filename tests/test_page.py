"""The HTML report, in a real browser."""

import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "</script><img src=x onerror=alert(1)>"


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
        tab.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))

        def open_page(*arguments):
            assert command("kernelgate", "report", *arguments, "--output=page.html").status == 0
            tab.goto((tmp_path / "page.html").as_uri())
            return tab

        yield open_page
        browser.close()
    assert not trouble


def test_a_failure_shows_its_map_its_text_and_its_command(page, spec, run, write):
    code = f"def kernel(x, n):\n    print({HOSTILE!r})\n    x = x + x\n    x[:, -1] += n % 2\n    return x"
    grids = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}
    run(spec(code=code, device="npu", implementation={"emulate": True}, grids=grids), "--build-id", HOSTILE)
    tab = page("report.xml", "--policy", write("release.yaml", "version: 1\nspecs: [double.yaml]"))
    assert tab.inner_text("body").startswith("DO NOT SHIP")
    assert HOSTILE in tab.inner_text("header")
    assert tab.inner_text("#matrix td.emulated").split() == ["1", "failed", "1", "passed"]
    assert tab.locator("#margins rect").count() == 2
    assert HOSTILE in tab.inner_text(".detail")
    assert "--case double/impl/main/rows=6,n=37" in tab.inner_text(".command")
    painted = tab.evaluate("""() => {
        const canvas = document.querySelector("canvas");
        const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [...Array(data.length / 4).keys()].filter((i) => data[4 * i + 3]).map((i) => i % canvas.width);
    }""")
    assert painted == [36] * 6
    assert tab.locator("img").count() == 0


def test_filters_and_paging_over_20000_cases(page, report):
    report("all/a.xml", [f"op{i % 4}/mine/grid/n={i}" for i in range(19_700)])
    report("all/b.xml", [f"op0/other/grid/n={i}" for i in range(300)], "failure", failed_checks="repeat")
    tab = page("all")
    assert tab.inner_text("h1") == "FAILED"
    assert tab.inner_text("#count") == "1 to 100 of 20,000"
    assert tab.locator(".case").count() == 100
    tab.select_option("[name=check]", "repeat")
    tab.click("#next")
    assert tab.inner_text("#count") == "101 to 200 of 300"
    tab.click("#matrix button[data-spec=op1]")
    assert tab.inner_text("#count") == "1 to 100 of 4,925"
    tab.fill("[name=text]", "op1/*n=19697")
    assert tab.locator(".case code").all_inner_texts() == ["op1/mine/grid/n=19697"]
