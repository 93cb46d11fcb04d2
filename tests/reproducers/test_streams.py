"""Scripts for faults on streams and in graphs, on the fake device and on a GPU; and for memory that only a GPU has."""

from pathlib import Path

import pytest

FAKE = Path(__file__).parents[1] / "kernels" / "fake_in_torch.py"
HEAD = """
def api(x): return torch.cuda if x.is_cuda else torch.fake
def cached(key, make): return state[key] if key in state else state.setdefault(key, make())
def double(x, y=None): return torch.mul(x, 2, out=torch.empty_like(x) if y is None else y)
"""
FORKED = """
def kernel(x):
    current, own, y = api(x).current_stream(), cached("own", api(x).Stream), torch.empty_like(x)
    if %s: own.wait_stream(current)
    with api(x).stream(own): double(x, y)
    if %s: current.wait_stream(own)
    return y
"""
SHARED_WORKSPACE = """
def kernel(x):
    workspace = cached((x.shape, FAULTY or api(x).current_stream()), lambda: torch.empty_like(x))
    workspace.copy_(x)
    if x.is_cuda: torch.cuda._sleep(10**6)
    return double(workspace)
"""
STAGING = """
def peak(x): return x.max().item()
def kernel(x, peak):
    if api(x).is_current_stream_capturing(): return double(x)
    staging = cached(api(x).current_stream(), lambda: torch.empty(1, pin_memory=x.is_cuda))
    staging = staging if FAULTY else torch.empty(1, pin_memory=x.is_cuda)
    staging.numpy()[0] = peak
    return x * 2 + (x.new_empty(1).copy_(staging, non_blocking=True) - peak)
"""
STALE_IN_A_GRAPH = """
def kernel(x):
    if not (FAULTY and api(x).is_current_stream_capturing()): state["x"] = x.clone()
    return double(state["x"])
"""
WAITS_IN_A_CAPTURE = """
def kernel(x):
    if FAULTY and api(x).is_current_stream_capturing(): api(x).current_stream().synchronize()
    return double(x)
"""
REGROWN = """
def kernel(x):
    spaces = cached(api(x).current_stream(), list)
    if not spaces or len(spaces[-1]) < x.numel():
        spaces[:] = [*(() if FAULTY else spaces), x.new_empty(x.numel())]
    return double(spaces[-1][: x.numel()].view(x.shape).copy_(x))
"""
X = {"shape": ["rows", "n"], "dtype": "float32"}
WITH_A_PEAK = {"inputs": {"x": X, "peak": {"from": "ops.py:peak"}}}


@pytest.mark.parametrize(
    ("symptom", "code", "keys"),
    [
        ("stream", FORKED % ("not FAULTY", True), {}),
        pytest.param("stream", FORKED % (True, "not FAULTY"), {}, marks=pytest.mark.slow),
        pytest.param("overlap: wrong at once", SHARED_WORKSPACE, {}, marks=pytest.mark.slow),
        pytest.param("overlap: wrong in a queue", STAGING, WITH_A_PEAK, marks=pytest.mark.slow),
        pytest.param("graph: wrong replay", STALE_IN_A_GRAPH, {}, marks=pytest.mark.slow),
        pytest.param("graph: ", WAITS_IN_A_CAPTURE, {"grade": "limited"}, marks=pytest.mark.slow),
    ],
    ids=lambda value: value.split("\n")[0] if isinstance(value, str) else "",
)
def test_a_script_shows_the_fault_until_it_is_mended(shows, streaming, symptom, code, keys):
    is_fake = streaming == "fake"  # which is made of kernelgate's parts
    skipped = {"leak": "to save time"} | ({"graph": "it fails too"} if symptom.startswith("stream") else {})
    implementation = {"skip_checks": skipped} | ({"requires": [str(FAKE)]} if is_fake else {})
    shows(symptom, HEAD + code, device=streaming, implementation=implementation, has_kernelgate=is_fake, **keys)


@pytest.mark.slow
def test_a_leak(shows, streaming):
    code = "def kernel(x):\n    if FAULTY: cached('all', list).append(x)\n    return double(x)"
    implementation = {"requires": [str(FAKE)]} if streaming == "fake" else {}
    keys = {"params": {"rows": 6, "n": 37}, "grids": {"main": {"axes": {"_once": [1]}}}}
    shows(
        "leak", HEAD + code, device=streaming, implementation=implementation, has_kernelgate=streaming == "fake", **keys
    )


TRITON = """
import triton, triton.language as tl
@triton.jit
def run(x, y, n, READS: tl.constexpr, WRITES: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    beyond = tl.load(x + n + READS - 1, volatile=True)
    tl.store(y + at, tl.load(x + at, at < n) * 2, at < n + WRITES)
def kernel(x):
    y = torch.empty_like(x)
    run[(x.numel() // 64 + 1,)](x, y, x.numel(), %s)
    return y
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("symptom", "code", "words"),
    [
        ("graph: freed memory", HEAD + REGROWN, "larger_x"),
        ("bounds: stray write", TRITON % "0, int(FAULTY)", "guard_allocations"),
        ("bounds: ", TRITON % "64 * FAULTY, 0", "expandable_segments"),
    ],
    ids=["a workspace that is regrown", "a write past its own buffer", "a read of an unmapped page"],
)
def test_memory_on_a_gpu(shows, symptom, code, words):
    assert words in shows(symptom, code, device="cuda")
