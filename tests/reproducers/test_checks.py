"""For each check and grade: the script exits with 1 on a wrong kernel, and with 0 on its mended twin."""

from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[1] / "kernels"
X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
BF16 = X | {"dtype": "bfloat16"}
OWN_ORACLE = {"oracle": "ops.py:oracle"}
FIXED = {"grids": {"main": {"axes": {"_once": [1]}}}}
WITH_GRADIENT = {"inputs": {"x": X | {"grad": True}}, "outputs": {"y": X}}
BEYOND = "def flat(t, more):\n    return t.as_strided([t.numel() + more], [1])\n"


def case(name, symptom, code, words="", is_quick=False, **keys):
    return pytest.param(symptom, code, words, keys, id=name, marks=() if is_quick else pytest.mark.slow)


def backward(line, before="pass"):
    return f"""
class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        {before}
        return x * 2
    @staticmethod
    def backward(context, dy):
        if FAULTY:
            {line}
        return dy * 2
def kernel(x): return Double.apply(x)
"""


def sized(rows, n):
    return {"params": {"rows": rows, "n": n}, **FIXED}


TRUNCATED = """
def oracle(x): return %s
def kernel(x): return (oracle(x.float()).view(torch.int32) & (-65536 if FAULTY else -1)).view(torch.float32).bfloat16()
"""
IN_BF16 = {"inputs": {"x": BF16}, "outputs": {"y": BF16 | {"tolerance": {"auto": {"steps": "bfloat16"}}}}}
IN_BF16 |= OWN_ORACLE | sized(64, 64)
VALUES = [
    case(
        "a wrong element",
        "accuracy: wrong values",
        "def kernel(x): return x * 2 + FAULTY * (x > 1)",
        "x = torch.tensor(",
        True,
    ),
    case(
        "strides",
        "accuracy",
        "def kernel(x): return (x.as_strided(x.shape, [x.shape[1], 1]) if FAULTY else x) * 2",
        "x_memory.as_strided(",
        inputs={"x": X | {"strides": [1, "rows + 2"]}},
        grids={"main": {"axes": {"rows, n": [[2, 2]]}}},
    ),
    case(
        "an offset",
        "accuracy",
        "def kernel(x): return (x.as_strided(x.shape, x.stride(), 0) if FAULTY else x) * 2",
        ", 3)",
        inputs={"x": X | {"offset": 3}},
    ),
    case(
        "a broadcast",
        "accuracy",
        "def kernel(x): return x * (2 + FAULTY * (x.stride(0) == 0))",
        ".expand([6, 37])",
        inputs={"x": X | {"strides": [0, 1]}},
        **sized(6, 37),
    ),
    case(
        "rows that lie far apart",
        "accuracy",
        "def kernel(x):\n    starts = (x.storage_offset() + i * x.stride(0) for i in range(len(x)))\n"
        "    return torch.stack([x.as_strided([3], [1], i if i < 2**32 or not FAULTY else 0) for i in starts]) * 2",
        "torch.empty(",
        grids={"main": {"axes": {"rows, n": [[4, 3]], "x.layout": ["far"]}}},
    ),
    case(
        "stored data",
        "accuracy",
        "def kernel(x): return x * 2 + FAULTY * (x > 3)",
        'load("x.bin", torch.float32, [64, 64])',
        **sized(64, 64),
    ),
    case("an output that it fills", "accuracy", "def kernel(x, y): y.copy_(x * 2 + FAULTY)", "kernel(x, y)"),
    case(
        "in place",
        "accuracy",
        "def kernel(x): x.mul_(2 + FAULTY)",
        outputs={"x": {"tolerance": "exact"}},
    ),
    case("what it returns beside that", "accuracy: wrong return", "def kernel(x, y): return y.copy_(x * 2) + FAULTY"),
    case(
        "the sign of zero",
        "accuracy",
        "def oracle(x): return x * -0.0\ndef kernel(x): return x * -0.0 + 0.0 if FAULTY else x * -0.0",
        **OWN_ORACLE,
    ),
    *(
        case(
            f"the rule {next(iter(rule))}",
            "accuracy",
            "def kernel(x): return x * (2 + 1e-7 + FAULTY * 0.3 * (x > 0))",
            outputs={"y": X | {"tolerance": rule}},
        )
        for rule in (
            {"ulp": 3},
            {"atol": 1e-3, "rtol": 1e-3},
            {"relative_l2": 1e-3},
            {"cosine": 0.9999},
            {"exact_fraction": 0.9},
        )
    ),
    case(
        "integers",
        "accuracy",
        "def oracle(x): return x\ndef kernel(x): return x + FAULTY",
        inputs={"x": X | {"dtype": "int64"}},
        outputs={"y": Y | {"dtype": "int64"}},
        **OWN_ORACLE,
    ),
    case(
        "complex numbers",
        "accuracy",
        "def oracle(x): return x * x\ndef kernel(x): return x * (x.conj() if FAULTY else x)",
        inputs={"x": X | {"dtype": "complex64"}},
        outputs={"y": X | {"dtype": "complex64"}},
        **OWN_ORACLE,
    ),
    case(
        "a derived output",
        "accuracy: wrong values in halves",
        "def halves(y): return y / 2\ndef kernel(x): return x * 2 + FAULTY",
        "def halves(y)",
        outputs={"y": X | {"tolerance": "none"}, "halves": {"from": "ops.py:halves", "tolerance": "exact"}},
    ),
    case(
        "imprecise",
        "accuracy",
        "def oracle(x): return x.exp() * x\ndef kernel(x): return (x.exp().half().float() if FAULTY else x.exp()) * x",
        grade="imprecise",
        is_quick=True,
        outputs={"y": X},
        **OWN_ORACLE,
    ),
    case(
        "errors that are too large only together",
        "accuracy",
        "def oracle(x): return x.exp()\n"
        "def kernel(x): return (x.double().exp() * (1 + FAULTY * 5e-7 * (x * 1e4).sin().sign())).float()",
        "together",
        inputs={"x": X | {"fill": {"uniform": [1, 2]}}},
        outputs={"y": X},
        **OWN_ORACLE | sized(64, 64),
    ),
    case("truncation", "accuracy", TRUNCATED % "x.softmax(-1)", "toward zero", **IN_BF16),
    case("errors that lean", "accuracy", TRUNCATED % "x.exp() * x + 1", "away from zero", **IN_BF16),
    case(
        "a NaN that is dropped",
        "accuracy",
        "def kernel(x): return (x * 2).nan_to_num(0, torch.inf, -torch.inf) if FAULTY else x * 2",
        "must reach",
        grade="limited",
        outputs={"y": X},
        grids={"main": {"axes": {"rows, n": [[6, 37]], "x.values": ["nonfinite"]}}},
    ),
    case("a wrong dtype", "accuracy: WrongForm", "def kernel(x): return (x * 2).double() if FAULTY else x * 2"),
    case("no result", "accuracy: WrongForm", "def kernel(x): return None if FAULTY else x * 2"),
    case(
        "numpy's arrays",
        "accuracy",
        "def kernel(x): return x.astype('float32') * 2 + FAULTY",
        "kernel(x.numpy())",
        implementation={"arrays": "numpy"},
    ),
]
MEMORY = [
    case(
        "unwritten",
        "accuracy",
        "def kernel(x):\n    y = torch.empty_like(x)\n    y[:, FAULTY:] = x[:, FAULTY:] * 2\n    return y",
        "set_deterministic_debug_mode",
    ),
    case(
        "unwritten, where NaN is swallowed",
        "unwritten",
        "def kernel(x): return torch.fmax(x * 2, torch.empty_like(x)) if FAULTY else x * 2",
        "guard_allocations",
    ),
    case(
        "a write past an argument",
        "bounds: stray write in y",
        BEYOND + "def kernel(x, y):\n    flat(y, FAULTY).zero_()\n    y.copy_(x * 2)",
        "y_memory",
        True,
    ),
    case(
        "a write before an argument",
        "bounds: stray write in x",
        "def kernel(x):\n    if FAULTY: ctypes.memset(x.data_ptr() - 4, 1, 4)\n    return x * 2",
    ),
    case(
        "a write past its own buffer",
        "bounds: stray write",
        "def kernel(x):\n    y = torch.empty_like(x)\n"
        "    ctypes.memset(y.data_ptr(), 0, y.nbytes + 4 * FAULTY)\n    return y.copy_(x * 2)",
        "guard_allocations",
    ),
    case(
        "a read that changes the result",
        "bounds: depends on poison",
        BEYOND + "def kernel(x): return torch.fmax(x * 2, flat(x, 1)[-1]) if FAULTY else x * 2",
        "x_memory",
        **sized(1, 3),
    ),
    case(
        "a read of an unmapped page",
        "bounds: status -11",
        "def kernel(x):\n    ctypes.string_at(x.data_ptr(), x.nbytes + 64 * FAULTY)\n    return x * 2",
        "mprotect",
    ),
    case(
        "a changed input",
        "inputs: changed input",
        "def kernel(x): return (x.mul_(2) if FAULTY else x * 2).clone()",
        "x_before",
    ),
    case(
        "a rebound input",
        "inputs: rebound",
        "def kernel(x):\n    y = x * 2\n    if FAULTY: x.unsqueeze_(0)\n    return y",
    ),
    case(
        "an ignored region",
        "accuracy",
        "def oracle(x): return x[:, :-1].amax(1)\n"
        "def kernel(x): return x[:, :-1].amax(1) + (0 * x[:, -1] if FAULTY else 0)",
        "torch.nan",
        inputs={"x": X | {"ignore": "[:, -1:]"}},
        outputs={"y": Y | {"shape": ["rows"]}},
        **OWN_ORACLE | sized(2, 3),
    ),
    case(
        "scratch",
        "repeat: depends on poison",
        "def kernel(x, work): return torch.fmax(x * 2, work) if FAULTY else x * 2",
        inputs={"x": X, "work": X | {"scratch": True}},
    ),
]
CALLS = [
    case(
        "a cache by shape",
        "repeat: stale",
        "def kernel(x): return state.setdefault(x.shape, x * 2).clone() if FAULTY else x * 2",
        is_quick=True,
    ),
    case(
        "a cache by address",
        "repeat: stale",
        "def kernel(x): return state.setdefault(x.data_ptr(), x * 2).clone() if FAULTY else x * 2",
        "x.copy_(new_x)",
    ),
    case(
        "sometimes wrong",
        "repeat: varying",
        "turn = itertools.count()\ndef kernel(x): return x * 2 + FAULTY * (next(turn) in (3, 4))",
        "for attempt in range",
    ),
    case(
        "bits that vary",
        "repeat: varying",
        "turn = itertools.count()\ndef kernel(x): return x * (2 + FAULTY * 3e-7 * (next(turn) % 3))",
        grade="limited",
        outputs={"y": X | {"tolerance": {"rtol": 1e-4}}},
    ),
    case(
        "an earlier case",
        "accuracy",
        "def kernel(x, factor): return x * (state.setdefault(x.shape, factor) if FAULTY else factor)\n"
        "def oracle(x, factor): return x * factor",
        "factor=2",
        grids={"main": {"axes": {"rows, n": [[2, 3]], "factor": [2, 4]}}},
        **OWN_ORACLE,
    ),
    case(
        "a setting",
        "state",
        "def kernel(x):\n    torch.backends.cudnn.benchmark |= FAULTY\n    return x * 2",
        "cudnn.benchmark",
    ),
    case(
        "a setting that is forced to its usual value",
        "state",
        "def kernel(x):\n    if FAULTY: torch.backends.cuda.matmul.allow_tf32 = False\n    return x * 2",
        "allow_tf32 = True",
    ),
    case(
        "a buffer that is used again",
        "kept",
        "def kernel(x): return torch.mul(x, 2, out=state.setdefault(x.shape, x * 2) if FAULTY else None)",
    ),
    case(
        "a ring of buffers",
        "kept",
        "def kernel(x):\n    ring = state.setdefault(x.shape, itertools.cycle([x * 2 for _ in range(9)]))\n"
        "    return torch.mul(x, 2, out=next(ring) if FAULTY else None)",
        "range(64)",
    ),
    case(
        "an output that is not fresh",
        "kept: shared memory",
        "def oracle(x): return x\ndef kernel(x): return x if FAULTY else x.clone()",
        outputs={"y": Y | {"fresh": True}},
        **OWN_ORACLE,
    ),
    case(
        "wrong on a thread",
        "thread",
        "own = threading.local()\nown.factor = 2\ndef kernel(x): return x * getattr(own, 'factor', 2 + FAULTY)",
        "ThreadPoolExecutor",
    ),
    case(
        "raises on a thread",
        "thread: AttributeError",
        "own = threading.local()\nown.factor = 2\ndef kernel(x): return x * (own.factor if FAULTY else 2)",
        grade="limited",
    ),
    case(
        "a batch",
        "batch",
        "def kernel(x): return x * (2 + FAULTY * 3e-7 * (len(x) == 1))",
        "narrow(0, start, 1)",
        implementation={"batch_invariant": "rows"},
        outputs={"y": X | {"tolerance": {"rtol": 1e-4}}},
    ),
    case(
        "a stale plan",
        "repeat: stale",
        "class Wrapper:\n    def __init__(self, workspace): self.factor = None\n"
        "def plan(wrapper, x):\n    if wrapper.factor is None or not FAULTY: wrapper.factor = x * 2\n"
        "def kernel(wrapper): return wrapper.factor.clone()",
        "wrapper = Wrapper(workspace)",
        inputs={"x": X, "workspace": {"shape": [64], "dtype": "int32", "scratch": True, "persistent": True}},
        implementation={"plan": "ops.py:plan", "inputs": {"wrapper": {"from": "ops.py:Wrapper", "once": True}}},
    ),
    case(
        "a fault in packing",
        "accuracy",
        "def pack(x): return x.flip(0) + FAULTY\ndef kernel(packed): return packed.flip(0) * 2",
        "packed = pack(x)",
        implementation={"inputs": {"packed": {"from": "ops.py:pack"}}},
    ),
    case(
        "inside a dataclass",
        "inputs: changed input",
        "import dataclasses\n@dataclasses.dataclass\nclass Weights:\n    scale: torch.Tensor\n"
        "def make(x): return Weights(torch.ones_like(x))\n"
        "def kernel(x, weights):\n    if FAULTY: weights.scale.zero_()\n    return x * 2",
        "Weights(scale=",
        inputs={"x": X, "weights": {"from": "ops.py:make"}},
    ),
]
GRADIENTS = [
    case(
        "a wrong gradient",
        "accuracy: wrong values in x.grad",
        backward("return dy * 3"),
        "torch.autograd.grad",
        True,
        **WITH_GRADIENT,
    ),
    case(
        "an expanded upstream",
        "grad",
        backward("return dy * (2 + (0 in dy.stride()))"),
        ".expand(",
        **WITH_GRADIENT | sized(2, 3),
    ),
    case(
        "a transposed upstream",
        "grad",
        backward("return dy * (2 + (dy.stride(0) == 1 < dy.stride(1)))"),
        **WITH_GRADIENT,
    ),
    case(
        "the strides of an earlier upstream",
        "grad",
        backward("if all(dy.stride()): dy = dy.as_strided(dy.shape, state.setdefault(dy.shape, dy.stride()))"),
        "first_x",
        **WITH_GRADIENT,
    ),
    case("an upstream that it refuses", "grad: ZeroDivisionError", backward("1 / dy.stride(1)"), **WITH_GRADIENT),
    case(
        "a second backward pass",
        "grad",
        backward("return dy * next(context.turn)", "context.turn = itertools.count(2)"),
        "retain_graph",
        **WITH_GRADIENT,
    ),
    case(
        "a forward pass in between",
        "grad",
        backward("return dy * (2 + (state['last'] is not context))", "state['last'] = context"),
        "Another forward",
        **WITH_GRADIENT,
    ),
    case(
        "without gradients",
        "grad",
        "def kernel(x): return x * (2 + FAULTY * (not torch.is_grad_enabled()))",
        "no_grad",
        **WITH_GRADIENT,
    ),
    case(
        "no gradient beside a frozen input",
        "grad: WrongForm",
        "def oracle(x, w): return x * w, x + 1\n"
        "def kernel(x, w): return x * (w.detach() if FAULTY and not x.requires_grad else w), x + 1",
        "w.requires_grad_()",
        inputs={"x": X | {"grad": True}, "w": X | {"grad": True}},
        outputs={"y": X, "z": X},
        **OWN_ORACLE,
    ),
    case("an overwritten upstream", "inputs", backward("return dy.mul_(2).clone()"), **WITH_GRADIENT),
    case(
        "no gradient", "accuracy: WrongForm", "def kernel(x): return (x.detach() if FAULTY else x) * 2", **WITH_GRADIENT
    ),
    case(
        "a crash in the backward pass", "run: status -6", backward("os.abort()"), "torch.autograd.grad", **WITH_GRADIENT
    ),
    case(
        "a gradient in place",
        "accuracy: wrong values in x.grad",
        "def kernel(x):\n    x.mul_(2)\n    if FAULTY and x.requires_grad: x.register_hook(lambda dy: dy * 2)",
        inputs={"x": X | {"grad": True}},
        outputs={"x": {"tolerance": "auto"}},
    ),
]
ENDINGS = [
    case(
        "an exception",
        "run: ZeroDivisionError",
        "def kernel(x): return x * 2 / (1 // (1 - FAULTY))",
        "except ZeroDivisionError",
    ),
    case("a crash", "run: status -6", "def kernel(x): return os.abort() if FAULTY else x * 2", "os.fork()", True),
    case("an exit", "run: status 3", "def kernel(x): return os._exit(3) if FAULTY else x * 2"),
    case(
        "a hang",
        "run: timeout",
        "def kernel(x): return time.sleep(99 * FAULTY) or x * 2",
        "alarm(2)",
        settings={"timeout": 2},
    ),
    case(
        "an exception in a later call",
        "run: KeyError",
        "def kernel(x):\n    state.pop('once') if FAULTY and 'used' in state else state.update(used=1)\n"
        "    return x * 2",
    ),
    case(
        "what must be refused",
        "run: not refused",
        "def kernel(x):\n    if not FAULTY: raise ValueError('n must be even')\n    return x * 2",
        implementation={"must_reject": {"match": "must be even", "when": "n % 2"}},
    ),
]
OPERATOR = """
@torch.library.custom_op("lib::double", mutates_args=[])
def double(x: torch.Tensor) -> torch.Tensor: return x * 2
double.register_fake(lambda x: x.new_empty(len(x), x.shape[1] + FAULTY))
def kernel(x): return double(x)
"""
TRITON = """
import triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": size}) for size in (4, 8, 16)], ["n"], reset_to_zero=%s)
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, DROPS: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_in = at < n - (DROPS and BLOCK == 8)
    tl.store(y + at, tl.load(y + at, is_in) + tl.load(x + at, is_in) * 2, is_in)
def kernel(x):
    y = torch.zeros_like(x)
    double[lambda c: (triton.cdiv(x.numel(), c["BLOCK"]),)](x, y, x.numel(), DROPS=%s)
    return y
"""
EMULATED = {"implementation": {"emulate": True}, **sized(2, 5)}
SAMPLER = """
def oracle(x):
    from kernelgate import Distribution
    return Distribution(x.masked_fill(x == x.amin(1, keepdim=True), -torch.inf).softmax(1))
def kernel(x, seed):
    chances = x.masked_fill(x == x.amin(1, keepdim=True), -torch.inf).mul(%s).softmax(1)
    return %s torch.multinomial(chances, 1, generator=torch.Generator().manual_seed(seed))[:, 0]
"""
SAMPLING = {
    "params": {"seed": 1, "rows": 64, "n": 4},
    "outputs": {"y": {"shape": ["rows"], "dtype": "int64", "tolerance": "distribution"}},
    **OWN_ORACLE | FIXED,
}
DROPOUT = """
def oracle(x):
    from kernelgate import OneOf
    return OneOf(x * 0, x * 2, rates=(0.5, 0.5))
def kernel(x, seed): return x * %s * (torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) < %s)
"""
DROPPING = SAMPLING | {"outputs": {"y": X | {"tolerance": "distribution"}}}
OTHERS = [
    case("a config", "configs: wrong config", TRITON % ('["y"]', "FAULTY"), "{'double': {'BLOCK': 8", **EMULATED),
    case(
        "the call that tunes", "configs: wrong while tuning", TRITON % ('None if FAULTY else ["y"]', False), **EMULATED
    ),
    case(
        "another tuner",
        "configs",
        "def tuner(choose):\n    state['factor'] = choose('double', {'plain': 2, 'fast': 2 + FAULTY})\n    yield\n"
        "def kernel(x): return x * state['factor']",
        "double:fast",
        implementation={"tuner": "ops.py:tuner"},
    ),
    case("a fake kernel", "compile: bad operator", OPERATOR, "opcheck", implementation={"compile": True}),
    case(
        "wrong when compiled",
        "compile: wrong when compiled",
        "def kernel(x): return x * (2 + (FAULTY and torch.compiler.is_compiling()))",
        "torch.compile(kernel",
        implementation={"compile": True},
    ),
    case("a draw that has no chance", "accuracy", SAMPLER % (1, "x.argmin(1) if FAULTY else"), "no chance", **SAMPLING),
    case("a wrong distribution", "distribution", SAMPLER % ("1 + 0.4 * FAULTY", ""), "seed=attempt", **SAMPLING),
    case("a wrong scale in dropout", "accuracy", DROPOUT % ("(2 + FAULTY)", 0.5), **DROPPING),
    case("a wrong rate in dropout", "distribution", DROPOUT % (2, "0.5 + FAULTY / 20"), **DROPPING),
]


@pytest.mark.slow
def test_a_script_still_fails_if_only_one_of_two_outputs_is_mended(library, spec, reproduce, trials):
    code = "def oracle(x): return x * 2, x * 3\ndef kernel(x): return x * 2 + %d, x * 3 + %d"
    library(code % (1, 1))
    _, reproducer = reproduce(spec(inputs={"x": X}, outputs={"y": X, "z": X}, **OWN_ORACLE, **sized(2, 3)))
    for left in ((0, 1), (1, 0), (0, 0)):
        library(code % left)
        assert trials.quickly(reproducer.folder / "reproduce.py").status == any(left)


@pytest.mark.slow
def test_a_result_of_another_shape_does_not_mend_the_fault(library, spec, reproduce, trials):
    library("def kernel(x): return x * 3")
    _, reproducer = reproduce(spec(**sized(1, 1)))
    library("def kernel(x): return x[:0]")
    assert trials.quickly(reproducer.folder / "reproduce.py").status == 2


@pytest.mark.parametrize(("symptom", "code", "words", "keys"), VALUES + MEMORY + CALLS + GRADIENTS + ENDINGS + OTHERS)
def test_a_script_shows_the_fault_until_it_is_mended(shows, symptom, code, words, keys):
    text = shows(symptom, code, **keys)
    assert words in text and "kernelgate" not in text and len(text.splitlines()) < 70
