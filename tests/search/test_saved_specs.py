"""`explore --save` only ever adds to its file."""

import difflib

import pytest

from kernelgate.model.errors import UsageError
from kernelgate.search.explore import saved_spec
from kernelgate.spec import loading

OPENING = f"{saved_spec._HEADER}\nversion: 1\nextends: double.yaml\n"
GRID = "grids:\n  explored:\n    explored: impl\n    axes:\n      rows, n:\n        - [1, 2]  # from a customer\n"
TUNED = "implementations:\n  tuned: {call: 'ops.py:kernel', device: cpu, deterministic: false}\n"


@pytest.mark.parametrize(
    "text",
    [
        OPENING,
        OPENING + GRID.rstrip(),
        OPENING + GRID + "  # the last word\n",
        OPENING + GRID + "\n# ours\n" + TUNED,
        OPENING + "summary: Größe\n" + TUNED + GRID + "  main: null\n  mine: {axes: {'rows, n': [[3, 3]]}}\n",
        OPENING + GRID.replace("  ", "    ") + "...\n",
        (OPENING + GRID + TUNED).replace("\n", "\r\n"),
        "\ufeff" + OPENING + GRID + TUNED.rstrip(),
        "\ufeff" + OPENING + GRID.rstrip(),
    ],
    ids=range(9),
)
def test_a_grid_is_added_and_every_line_stays(spec, tmp_path, text):
    parent, target = loading.load(spec(code="kernel = other = None")), tmp_path / "more.yaml"
    target.write_bytes(text.encode())
    saved_spec.check_target(target, parent)
    before = loading.load(target)
    new = saved_spec._with_grids(text, [["explored: impl", "axes: {'rows, n': [[5, 5]]}"]], parent, target)
    target.write_bytes(new.encode())
    *kept, added = (after := loading.load(target)).grids
    assert (kept, added.startswith("explored")) == (list(before.grids), True)
    assert list(after.implementations) == list(before.implementations)
    assert not [line for line in difflib.ndiff(text.splitlines(), new.splitlines()) if line[0] == "-"]


@pytest.mark.parametrize(
    ("rest", "kernel", "words"),
    [("grids: {mine: {axes: {n: [1]}}}\n", None, "no braces"), (TUNED, "ops.py:other@cpu", "for another kernel")],
)
def test_what_cannot_be_added_to_is_refused_before_the_search(spec, write, tmp_path, rest, kernel, words):
    parent = loading.load(spec(code="kernel = other = None"))
    parent = parent.with_candidate(loading.candidate(kernel, tmp_path)) if kernel else parent
    with pytest.raises(UsageError, match=words):
        saved_spec.check_target(write("more.yaml", OPENING + rest), parent)


def test_a_real_search_keeps_the_edits(spec, write, command):
    domain = {"axes": {"rows": [1, 2], "n": [3, 4]}, "layouts": ["dense"], "values": ["normal"]}
    path = spec(code="def kernel(x, n): return x + x + (n == 4)", domain=domain)
    target = write("more.yaml", text := OPENING + TUNED + GRID + "    where: n > 0\n")
    outcome = command("kernelgate", "explore", path, "--kernel=ops.py:kernel@cpu", "--time=60", "-x", "--save", target)
    assert outcome.status == 1, outcome.output
    assert target.read_text().startswith(text + "  explored-2:\n") and ", 4]" in target.read_text()
