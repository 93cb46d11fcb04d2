import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.search.shrink.command import shrink
from kernelgate.search.shrink.search import Search
from kernelgate.search.shrink.space import Space, domain_around, rows
from kernelgate.spec import loading


def smallest(start, fails, allowed=lambda point: min(point) > 0, step=1):
    search = Search(start, [step] * len(start), allowed, lambda point: fails(*point))
    return search.run(), len(search.tried)


@given(st.integers(1, 10**6), st.integers(0, 10**6), st.sampled_from([1, 2, 64]))
def test_a_threshold_is_found_exactly_in_few_runs(least, more, step):
    found, runs = smallest(((least + more) * step,), lambda n: n >= least * step, step=step)
    assert found == (least * step,) and runs < 170


@given(st.integers(2, 64), st.integers(1, 500), st.data())
def test_the_least_size_with_a_remainder_is_found(tile, tiles, data):
    rest = data.draw(st.integers(1, tile - 1))
    assert smallest((tiles * tile + rest,), lambda n: n % tile == rest)[0] == (rest,)


@given(st.integers(5, 9), st.integers(1, 500), st.integers(1, 31))
def test_a_ragged_size_past_one_tile(shift, tiles, rest):
    tile = 1 << shift
    assert smallest((77, tiles * tile + rest), lambda m, n: m > 2 and n > tile and n % tile)[0] == (3, tile + 1)


def test_tied_numbers_shrink_together():
    assert smallest((1000, 1000), lambda m, n: m >= 37, lambda point: point[0] == point[1])[0] == (37, 37)


@pytest.fixture
def shrunk(spec, capsys):
    """Shrinks the first case, for a kernel with this line before its right answer."""

    def shrunk(line, grid=None, limit=500, check=None, **keys):
        code = f"def kernel(x):\n    rows, n = x.shape\n    y = x * 2\n    {line}\n    return y\n"
        grids = {"main": {"axes": {"rows, n": [[40, 1000]]}} | (grid or {})}
        cases = expand(loading.load(spec(code=code, grids=grids, **keys)))
        status = shrink(cases[:1], cases, Settings(), check, limit)
        text = capsys.readouterr().out
        return status or re.findall(r"^        - (.*)", text, re.MULTILINE), text

    return shrunk


def test_a_failure_that_only_a_used_worker_gives_does_not_mislead_it(shrunk):
    line = "(seen := vars(kernel).setdefault('seen', set())).add(x.shape); y += n >= 10 or len(seen) > 1"
    assert shrunk(line, {"axes": {"rows, n": [[1, 40]]}})[0] == ["[1, 10]"]


def test_it_keeps_the_check(shrunk):
    line = "y[2:, 32:] = 0; assert n > 8; x[0, 0] += n < 100"
    assert shrunk(line)[0] == ["[3, 33]"]


def test_it_keeps_where_and_the_domains_steps(shrunk):
    domain = {"axes": {"rows": {"range": [1, 99]}, "n": {"range": [16, 4096], "step": 8}}}
    assert shrunk("y[:, 17:] = 0", {"where": "rows % 5 == 0"}, domain=domain)[0] == ["[5, 24]"]


def test_with_no_domain_it_keeps_the_step_of_the_listed_sizes(shrunk):
    assert shrunk("y[:, 17:] = 0", {"axes": {"rows": [3], "n": [1000, 16]}})[0] == ["1", "24"]


def test_it_drops_a_layout_and_values_that_do_not_matter(shrunk):
    axes = {"rows, n": [[9, 9]], "x.layout": ["strided"], "x.values": ["tiny"]}
    assert shrunk("y += x.stride(1) > 1", {"axes": axes})[0] == ["[1, 1]", "strided", "normal"]


def test_a_refusal_of_small_sizes_is_not_the_failure_being_shrunk(shrunk):
    assert shrunk("assert n >= 16, 'too small'; 1 / (n < 20)")[0] == ["[1, 20]"]


def test_a_failure_that_needs_an_earlier_case_does_not_count(shrunk):
    line = "y += (n >= 5 or vars(torch).setdefault('first', n) != n)"
    assert shrunk(line)[0] == ["[1, 5]"]


@pytest.mark.slow
def test_limits_and_nothing_to_shrink(shrunk):
    found, text = shrunk("y[:, 500:] = 0", limit=2)
    assert found == ["[1, 1000]"] and "Stopped at --max-runs" in text
    assert shrunk("pass")[0] == 1
    assert "fails only accuracy" in shrunk("y += 1", check="bounds")[1]
    assert shrunk("pass", implementation={"requires": ["not_installed"]})[0] == 5


def test_the_printed_rows_give_the_printed_case(write, command):
    write("ops.py", "def oracle(x):\n    return x\n\ndef kernel(x):\n    return x + (x.shape[1] > 6)\n")
    text = """
        version: 1
        oracle: ops.py:oracle
        implementations: {mine: {call: "ops.py:kernel", device: cpu}}
        inputs: {x: {shape: shape, dtype: dtype, offset: offset}}
        outputs: {y: {shape: shape, dtype: dtype, tolerance: exact}}
        grids:
          g:
            axes:
    """.replace("\n        ", "\n").rstrip()
    write(
        "s.yaml",
        text + '\n      shape, _note, _x: [[[9, 50], "a: b", -.inf]]\n      offset: [3]\n      dtype: [fp16]\n',
    )
    result = command("kernelgate", "shrink", "s.yaml", "--case", "s/mine/g/*")
    assert result.status == 0, result.output
    write("s.yaml", text + result.output.partition("decides the data:")[2])
    [identifier] = command("kernelgate", "list", "s.yaml").output.split()
    assert f"  {identifier}\n" in result.output and "shape=[1,7]" in identifier and "offset=0" in identifier
    assert command("kernelgate", "run", "s.yaml").status == 1


def test_a_unit_that_every_case_keeps_is_kept():
    cases = expand(loading.load(loading.BUNDLED / "w4a4_matmul.yaml"))
    start = next(case for case in cases if case.axes["k"] == 960 and case.axes["offset"] == 3)
    space = Space(start, domain_around(start, cases))
    found = Search(space.start, space.steps, space.allows, lambda point: True).run()
    assert list(rows(space.at(found)))[1::2] == ["  - [1, 1, 64]", "  - bfloat16", "  - [0, false, false]"]
