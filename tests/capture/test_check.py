"""`kernelgate.check`."""

import collections
import dataclasses
import random
import re
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from tests.outcomes import failure
from torch.nn import functional

from kernelgate import Bounded, check

pytestmark = pytest.mark.filterwarnings("error:kernelgate")


@pytest.fixture
def draw(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, generator=generator).to(device, dtype)


def double(x):
    return x * 2


def norm(x, weight, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def fused_norm(x, weight, eps=1e-6):
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def test_a_right_kernel_passes_and_a_wrong_one_gets_the_usual_message(draw):
    args = draw(7, 300), draw(300)
    assert check(fused_norm, norm, args, {"eps": 1e-3}) is None
    message = failure(norm, norm, args)
    assert re.match(
        r"imprecise: accuracy failed on .*: output: [\d,]+ of 2,100 elements are wrong \(the rule auto\)", message
    )
    assert "this passes with `steps: bfloat16`" in message


@pytest.mark.parametrize("steps", [torch.bfloat16, "bfloat16", "bf16", "dtype", 8])
def test_a_precision_is_declared_as_in_a_spec(draw, steps):
    check(norm, norm, (draw(7, 300), draw(300)), tolerance={"auto": {"steps": steps}})


def test_other_rules(draw):
    x = draw(64, dtype=torch.float32)
    check(lambda x: x * 2 + 1e-4, double, [x], tolerance={"atol": 1e-3})
    assert "allowed 1e-05" in failure(lambda x: x * 2 + 1e-4, double, [x], tolerance={"atol": 1e-5})
    check(double, lambda x: Bounded(x.double() * 2, 1e-3), [x], tolerance="bound")
    check(double, lambda x: x.cpu().numpy() * 2, [x], tolerance="exact")


def past_the_end(x):
    y = torch.empty_like(x)
    y.copy_(x * 2)
    x.as_strided([x.numel() + 1], [1])[-1:].zero_()
    return y


def reads_past_the_end(x):
    return x * 2 + 0 * x.as_strided([x.numel() + 1], [1])[-1]


def leaves_the_last_row(x):
    y = torch.empty_like(x)
    y[:-1] = x[:-1] * 2
    return y


@pytest.mark.parametrize(
    ("kernel", "failed"),
    [
        (past_the_end, "bounds"),
        (reads_past_the_end, "accuracy, bounds"),
        (leaves_the_last_row, "accuracy, unwritten"),
        (lambda x: x.mul_(2).clone(), "inputs"),
        (lambda x: 1 // 0, "run"),
    ],
)
def test_each_check_applies_and_the_callers_tensor_is_left_alone(draw, kernel, failed):
    x = draw(5, 16)
    before = x.clone()
    assert failure(kernel, double, (x,)).startswith(f"wrong: {failed} failed")
    assert x.equal(before)


def test_a_cached_result_fails_even_if_the_operation_ignores_order_or_scale(draw):
    for oracle in (double, lambda x: x.amax(0), torch.sign):
        results = {}
        message = failure(lambda x: results.setdefault(0, oracle(x)).clone(), oracle, (draw(5, 16),))  # noqa: B023
        assert message.startswith("wrong: repeat failed")


def test_a_wrong_first_call_is_not_forgiven(draw):
    calls = []
    assert "accuracy" in failure(lambda x: x * (2 if calls.append(0) or len(calls) > 1 else 3), double, (draw(4),))


def test_a_check_can_be_skipped(draw):
    for skipped in (["inputs"], {"inputs": "it works in place"}, "inputs"):
        check(lambda x: x.mul_(2).clone(), double, (draw(5),), skip_checks=skipped)


def test_bits_may_vary_if_repeat_is_skipped():
    def kernel(x):
        order = torch.tensor(random.sample(range(512), 512))
        return x[:, order].sum(-1)

    args = (torch.randn(16, 512, generator=torch.Generator().manual_seed(0)),)
    assert 'skip_checks=["repeat"]' in failure(kernel, lambda x: x.sum(-1), args, require_checks=["repeat"])
    check(kernel, lambda x: x.sum(-1), args, skip_checks=["repeat"])


def test_strides_and_offsets_are_kept(draw):
    views = [draw(9, 40)[1:, 3:35:2], draw(16, 8).T, draw(16)[None].expand(8, 16)]
    seen = set()

    def kernel(*tensors):
        seen.add(tuple((t.stride(), t.storage_offset(), t.data_ptr() % 64) for t in tensors))
        return torch.stack(tensors)

    check(kernel, lambda *tensors: torch.stack(tensors), views)
    assert seen == {tuple((t.stride(), t.storage_offset(), t.data_ptr() % 64) for t in views)}
    assert "accuracy" in failure(lambda x: x.as_strided(x.shape, (16, 1)) * 2, double, views[:1])


def test_nested_arguments_and_results(draw):
    Pair = collections.namedtuple("Pair", "a b")

    def oracle(pair, options, mode, dtype=None):
        assert (mode, dtype, options["n"]) == ("float16", torch.int8, None)
        return {"sum": pair.a + options["extra"][0], "more": [pair.b * 2, None, 3]}

    def spoiler(pair, options, mode, dtype=None):
        result = oracle(pair, options, mode, dtype)
        options["extra"][0].zero_()
        return result

    args = (Pair(draw(4), draw(3)), collections.OrderedDict(extra=[draw(4)], n=None), "float16")
    check(oracle, oracle, args, {"dtype": torch.int8})
    assert "options['extra'][0]: 4 of 4 elements changed" in failure(spoiler, oracle, args, {"dtype": torch.int8})
    check(lambda x: list(x.max(0)), lambda x: x.max(0), (draw(5, 3),))
    assert "returned 1 value, and the oracle 2" in failure(lambda x: x.amax(0), lambda x: x.max(0), (draw(5, 3),))
    assert "[5]" in failure(lambda x: {5: x * 2}, lambda x: {1: x * 2}, (draw(3),))
    assert "['b']" in failure(lambda x: {"b": x * 2}, lambda x: {"a": x * 2}, (draw(3),))


def test_a_tensor_passed_twice_is_one_tensor(draw):
    x = draw(4)
    check(lambda a, b: a * (2 if a is b else 3), lambda a, b: a + b, (x, x))


def test_modules_and_closures(draw, device):
    layer = torch.nn.Linear(64, 32, device=device)
    x = draw(8, 64, dtype=torch.float32)
    check(layer, lambda x: x @ layer.weight.T + layer.bias, (x,))
    check(lambda x: functional.linear(x, layer.weight, layer.bias), layer, (x,))
    check(lambda x, module: module(x), lambda x, module: x @ module.weight.T + module.bias, (x, layer))
    with pytest.warns(UserWarning, match="no other data could be made"):
        check(lambda: x * 2, lambda: x + x, ())
    assert "accuracy" in failure(lambda x: x @ layer.weight.T, layer, (x,))
    assert layer.weight.grad is None and layer.weight.dtype == torch.float32


def test_tensors_in_objects_and_closures_are_left_alone(draw):
    Box = dataclasses.make_dataclass("Box", ["tensor"])
    box, table = Box(draw(4)), draw(4)
    before = box.tensor.clone(), table.clone()
    failure(lambda x, box: box.tensor.add_(x), lambda x, box: box.tensor + x, (draw(4), box))
    check(lambda x: (x * 2, table), lambda x: (x * 2, table.clone()), (draw(4),))
    assert box.tensor.equal(before[0]) and table.equal(before[1])


def test_what_the_oracle_writes_is_an_output(draw):
    def oracle(x, cache):
        cache[0][1] = x * 3
        return cache[0]

    x, cache = draw(8), [draw(3, 8)]
    before = cache[0].clone()
    check(lambda x, cache: torch.mul(x, 3, out=cache[0][1]) is None or None, oracle, (x, cache))
    check(oracle, oracle, (x, cache))
    assert "cache[0]:" in failure(lambda x, cache: cache[0][2].copy_(x * 3) is None or None, oracle, (x, cache))
    assert cache[0].equal(before)
    assert "let the oracle write x too" in failure(lambda x: x.mul_(2), double, (x,))


def test_an_out_argument_starts_poisoned(draw):
    def oracle(x, out):
        return torch.mul(x, 2, out=out)

    x = draw(4, 8)
    check(oracle, oracle, (x, torch.empty_like(x)))
    assert "unwritten" in failure(lambda x, out: None, oracle, (x, x * 2))
    assert "unwritten" in failure(lambda x, out: out.add_(x * 2), oracle, (x, torch.zeros_like(x)))
    check(lambda x, out: out.add_(x), lambda x, out: out.add_(x), (x, torch.zeros_like(x)))
    assert "resizes out" in failure(oracle, oracle, (x, x.new_empty(0)))


def test_what_stands_for_a_written_tensor_must_be_that_tensor(draw):
    def oracle(a, b):
        return a.mul_(2), b.mul_(3)

    args = draw(4), draw(4)
    check(lambda a, b: [t.clone() for t in oracle(a, b)], oracle, args)
    for spoil in (lambda a, b: (b, a), lambda a, b: (a[:2], b), lambda a, b: (a + 1, b)):
        assert "accuracy" in failure(lambda a, b: spoil(*oracle(a, b)), oracle, args)  # noqa: B023
    assert "because the oracle writes it in place" in failure(lambda a, b: None, oracle, args)


def test_dataclasses_and_subclasses_are_guarded_like_any_tensor(draw):
    Box = dataclasses.make_dataclass("Box", ["tensor", "size"], frozen=True)

    class Weight(torch.nn.Parameter):
        pass

    def oracle(box, weight):
        assert box.size.numel() == 6 and type(weight) is Weight and weight.packed
        return Box(box.tensor * weight, None)

    args = Box(draw(4), torch.Size([2, 3])), Weight(draw(4), requires_grad=False)
    args[1].packed = True
    check(oracle, oracle, args)
    assert "box.tensor: " in failure(lambda box, w: (oracle(box, w), box.tensor.zero_())[0], oracle, args)
    assert "w: " in failure(lambda box, w: (oracle(box, w), w.zero_())[0], oracle, args)


def test_each_call_starts_from_an_objects_first_state_and_what_the_oracle_writes_there_is_judged(draw):
    class Cache:
        def __init__(self):
            self.layers, self.length = [types.SimpleNamespace(keys=draw(2, 8))], 1

    def append(x, cache):
        cache.layers[0].keys[cache.length] = x
        cache.length += 1

    cache = Cache()
    before = cache.layers[0].keys.clone()
    check(append, append, (draw(8), cache))
    assert "cache.layers[0].keys: " in failure(lambda x, cache: None, append, (draw(8), cache))
    assert cache.length == 1 and cache.layers[0].keys.equal(before)


def test_a_generator_is_not_advanced():
    def noisy(x, generator):
        return x + torch.rand(x.shape, generator=generator)

    generator = torch.Generator().manual_seed(1)
    state = generator.get_state()
    check(noisy, noisy, (torch.ones(8), generator))
    assert generator.get_state().equal(state)


def test_gradients_are_needed_where_the_callers_are(draw):
    leaf = draw(8).requires_grad_()
    for x in (leaf, leaf * 1):
        assert "accuracy" in failure(lambda x: x * (3 if x.requires_grad else 2), double, (x,))
    check(lambda x: x.mul_(2), lambda x: x.mul_(2), (leaf * 1,))


def test_both_functions_see_the_callers_layout_and_mode(draw):
    def flatten(x):
        return x.permute(0, 2, 3, 1).view(-1, 3) * 2

    check(flatten, flatten, (draw(2, 3, 4, 4).contiguous(memory_format=torch.channels_last),))
    z = torch.complex(draw(4, 4).float(), draw(4, 4).float())
    check(torch.mm, torch.mm, (z, z.mH))
    with torch.inference_mode():
        buffer = draw(8)
        check(lambda x: torch.mul(x, 2, out=buffer), double, (draw(8),), skip_checks=["kept", "overlap"])
        check(lambda x: x * 2, double, (draw(8),))


def test_a_cache_shows_on_integers_too(draw):
    results, args = {}, (draw(4, 8).mul(99).int(), draw(4, 8).mul(99).int())
    assert failure(lambda a, b: results.setdefault(0, a + b).clone(), torch.add, args).startswith("wrong: repeat")


def test_an_oracle_may_answer_in_a_wider_dtype_but_a_kernel_may_not_narrow(draw):
    check(double, lambda x: x.double() * 2, (draw(4),))
    for oracle in (double, lambda x: x.double() * 2):
        assert "dtype bfloat16, expected" in failure(lambda x: (x * 2).bfloat16(), oracle, (draw(4).float(),))
    assert "dtype float16" in failure(lambda x: (x * 2).half(), lambda x: x.float() * 2, (draw(4),))
    assert "dtype float32, expected bfloat16" in failure(lambda x: x.float() * 2, double, (draw(4),))
    assert "shape [4, 1], expected [4]" in failure(lambda x: x[:, None] * 2, double, (draw(4),))


def test_only_the_first_float_argument_permits_a_narrower_output(draw):
    def oracle(a, b):
        return a.float() * b.float()

    def giving(dtype):
        return lambda a, b: oracle(a, b).to(dtype)

    wide, narrow = draw(64, dtype=torch.float32), draw(64)
    check(giving(torch.bfloat16), oracle, (narrow, wide))
    check(giving(torch.bfloat16), oracle, (wide.int(), narrow))
    for dtype, args in [
        (torch.bfloat16, (wide, narrow)),
        (torch.bfloat16, (wide.int(), wide.int())),
        (torch.bfloat16, (wide.to(torch.float8_e4m3fn), wide)),
        (torch.float8_e4m3fn, (wide.to(torch.float8_e4m3fn), wide)),
    ]:
        assert f"end the oracle with .to({dtype})" in failure(giving(dtype), oracle, args)
    assert "dtype float32" in failure(oracle, lambda a, b: oracle(a, b).double(), (narrow, wide))
    check(lambda x: x.max().item(), lambda x: x.max().item(), (narrow.cpu(),))


@pytest.mark.parametrize("seed", [0, 1, 42, 1234])
def test_the_upstream_gradient_is_unlike_what_the_caller_draws(seed):
    def kernel(x):
        y = x * 2
        if y.requires_grad:
            y.register_hook(lambda upstream: upstreams.append(upstream.clone()))
        return y

    upstreams, x = [], torch.randn(4096, generator=torch.Generator().manual_seed(seed))
    check(kernel, double, (x.clone().requires_grad_(),))
    assert torch.stack([x, upstreams[0]]).corrcoef()[0, 1].abs() < 0.1


def test_an_argument_that_is_written_in_place_gets_a_gradient(draw):
    def scaling(factor):
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.mark_dirty(x)
                return x.mul_(2)

            @staticmethod
            def backward(context, upstream):
                return upstream * factor

        return Scale.apply

    args = (draw(4, 8).requires_grad_().clone(),)
    check(scaling(2), lambda x: x.mul_(2), args)
    assert ".grad" in failure(scaling(1), lambda x: x.mul_(2), args)


def test_other_data_keeps_to_an_unstated_contract():
    def kernel(probabilities, lengths):
        assert torch.allclose(probabilities.sum(-1), torch.ones(4)) and lengths.tolist() == [0, 2, 4]
        return probabilities * 2

    check(kernel, lambda p, lengths: p * 2, (torch.rand(4, 9).softmax(-1), torch.tensor([0, 2, 4])))


def test_nothing_compared_is_no_pass_and_an_empty_case_warns(draw):
    with pytest.warns(UserWarning, match="compared nothing"):
        check(double, double, (draw(0, 4),))
    assert "no element of output was judged" in failure(lambda x: x * torch.nan, lambda x: x * torch.nan, (draw(4),))
    assert "nothing to judge" in failure(double, lambda x: None, (draw(4),))
    assert "not judged: the oracle raised ZeroDivisionError" in failure(double, lambda x: 1 // 0, (draw(4),))
    assert "numpy" in failure(double, lambda x: x.cpu().numpy() * 2, (draw(4).float(),))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"args": torch.ones(3)}, TypeError, r"write \(x,\)"),
        ({"kernel": torch.ones(3)}, TypeError, "without calling it"),
        ({"kwargs": "auto"}, TypeError, "kwargs must be a dict"),
        ({"tolerance": "aut"}, ValueError, "did you mean 'auto'"),
        ({"tolerance": 1e-3}, ValueError, "expected a rule"),
        ({"tolerance": "none"}, ValueError, "compare nothing"),
        ({"tolerance": {"steps": "float16"}}, ValueError, "belongs under `auto`"),
        ({"tolerance": {"auto": {"steps": torch.int8}}}, ValueError, "expected a float dtype"),
        ({"tolerance": {"lsb": 1}}, ValueError, "is for integers"),
        ({"skip_checks": ["accuracy"]}, ValueError, "cannot be skipped"),
        ({"skip_checks": ["grpah"]}, ValueError, "did you mean 'graph'"),
    ],
)
def test_a_mistake_in_the_call_is_named(changes, error, words):
    with pytest.raises(error, match=words):
        check(**{"kernel": double, "oracle": double, "args": (torch.ones(3),)} | changes)


def test_the_callers_process_is_left_as_it_was(draw):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    def kernel(x):
        torch.set_default_dtype(torch.float64)
        torch.rand(1), random.random(), np.random.rand(1000)
        return x * 2

    x, before = draw(4), states()
    assert failure(kernel, double, (x,)).startswith("wrong: state failed")
    assert states() == before and torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_it_works_in_any_grad_mode(draw, mode):
    with mode():
        check(fused_norm, norm, (draw(3, 40), torch.nn.Parameter(draw(40))))


def test_an_interruption_reaches_the_caller():
    def kernel(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(kernel, double, (torch.ones(3),))


@pytest.mark.parametrize("run", range(4))
def test_an_interruption_in_any_run_of_the_oracle_reaches_the_caller(run):
    runs = iter(range(100))

    def oracle(x):
        if next(runs) == run:
            raise KeyboardInterrupt
        return x * 2

    with pytest.raises(KeyboardInterrupt):
        check(double, oracle, (torch.randn(3, 4),))


def test_a_wrapper_may_resize_its_buffer(draw):
    check(lambda x: torch.mul(x, 2, out=x.new_empty(1).resize_(x.shape)), double, (draw(64),))


def test_it_needs_no_plugin_and_the_readmes_example_runs(write, command):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = next(block for block in re.findall(r"```python\n(.*?)```", readme, re.S) if "kernelgate.check" in block)
    write("example.py", example + "import sys\nassert 'pytest' not in sys.modules\n")
    outcome = command("example")
    assert outcome.status == 0, outcome.output


@pytest.mark.gpu
def test_a_launch_on_the_wrong_stream_fails():
    def kernel(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return x * 2

    assert failure(kernel, double, (torch.randn(64, 64, device="cuda"),), skip_checks=["graph"]).startswith(
        "wrong: stream"
    )


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:kernelgate")
def test_a_failed_capture_leaves_the_process_usable():
    def kernel(x):
        return x * (x.sum().item() * 0 + 2)

    x = torch.randn(64, device="cuda")
    for _ in range(2):
        message = failure(kernel, double, (x,), require_checks=["graph"])
        assert message.startswith("limited: graph failed") and 'skip_checks=["graph"]' in message
        assert torch.randn(1024, device="cuda").std() > 0.5
        check(double, double, (x,))
    reserved = torch.cuda.memory_reserved()
    torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved
    with pytest.warns(UserWarning, match="`(stream|overlap)` was inconclusive"):
        check(kernel, double, (x,), skip_checks=["graph"])


@pytest.mark.gpu
def test_an_argument_may_stay_on_the_host():
    x, lengths = torch.randn(8, device="cuda"), torch.tensor([5])
    check(lambda x, lengths: x[: lengths[0]] * 2, lambda x, lengths: x[: lengths[0]] * 2, (x, lengths))


@pytest.mark.gpu
def test_a_change_to_an_argument_on_the_host_fails():
    args = torch.randn(8, device="cuda"), torch.tensor([5])
    assert "inputs" in failure(lambda x, n: x * (int(n.add_(1)) - 1), lambda x, n: x * int(n), args).partition("\n")[0]


@pytest.mark.gpu
def test_the_devices_generator_is_left_as_it_was():
    x = torch.randn(8, device="cuda")
    before = torch.cuda.get_rng_state()
    check(lambda x: x * 2 + 0 * torch.rand_like(x), double, (x,))
    assert torch.cuda.get_rng_state().equal(before)


def test_a_large_tensor_on_the_cpu_is_guarded_and_compared_to_its_last_byte():
    def spoils_the_last(x):
        return x * 2, x[-1:].neg_()[:0]

    x = torch.rand(5 << 20) + 1
    message = failure(spoils_the_last, lambda x: (x * 2, x[:0]), (x,), tolerance="exact")
    assert "x: 1 of 5,242,880 elements changed" in message
