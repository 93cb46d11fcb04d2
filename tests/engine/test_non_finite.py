"""What a kernel owes on data with NaN and Inf."""

import pytest

OPS = """
    def softmax(x):
        return x.softmax(-1)

    def swallows(x):
        return softmax(x.nan_to_num(0, 0, -torch.inf))

    def odd_ones(x):
        return x * (torch.arange(x.shape[1]) % 2)

    def selects(x):
        return torch.where(torch.arange(x.shape[1]) % 2 == 1, x, 0)

    def scan(x):
        return x.cumsum(1)

    def scan_by_product(x):
        return x @ torch.ones(x.shape[1], x.shape[1], device=x.device).triu()

    def leaks(x):
        return scan(x) + 0 * x.roll(1, 0).sum(1, keepdim=True)

    def twice(x):
        return x * 2

    def spreads(x):
        return x * 2 + 0 * x.flip(1)

    class Cleans(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, dy):
            return (2 * context.saved_tensors[0] * dy).nan_to_num(0, torch.inf, -torch.inf)

    def square(x):
        return x * x

    def cleans(x):
        return Cleans.apply(x)

    def top(x):
        return x.topk(3).indices

    def top_of_numbers(x):
        return top(x.nan_to_num(-1e30))

    def repeats(x):
        return torch.where(x.isnan().any(1, keepdim=True), 0, top(x))

    def strays(x):
        return top(x) - 99 * x.isnan().any(1, keepdim=True)

    def spoils_all(x):
        return top(x).roll(int(x.isnan().any()), 0)

    def complains(x):
        raise ValueError("the input holds NaN")

    def quantize(x):
        return (x / x.abs().amax(1, keepdim=True) * 2).round()[:, :3].long()

    def quantize_otherwise(x):
        return torch.where(x.isfinite().all(1, keepdim=True), quantize(x), 7)

    def chances(x):
        return kernelgate.Distribution(x.softmax(1)[:, None].expand(-1, 3, -1))

    def draws(x):
        return torch.multinomial(x.softmax(1).nan_to_num(1), 3, replacement=True)

    def draws_beyond(x):
        return draws(x) + 99 * x.isnan().any(1, keepdim=True)
"""
FLOATS = {"shape": ["rows", "n"], "dtype": "float32"}


@pytest.fixture
def on_nan(judge):
    def on_nan(kernel, oracle, output=FLOATS, grad=False, device="cpu", **implementation):
        grids = {"main": {"axes": {"rows, n, x.values": [[40, 50, "nonfinite"]]}, "explored": "impl"}}
        keys = {"oracle": f"ops.py:{oracle}", "inputs": {"x": FLOATS | {"grad": grad}}, "outputs": {"y": output}}
        return judge(f"ops.py:{kernel}", device, OPS, implementation=implementation, grids=grids, **keys)

    return on_nan


def test_a_nan_must_reach_the_output_unless_the_kernel_says_that_it_lacks_that(on_nan, passed, device):
    assert passed(on_nan("softmax", "softmax", device=device))
    verdict = on_nan("swallows", "softmax", device=device)
    assert "lacks: [nan]" in verdict.failures["accuracy"] and verdict.grade() == "limited"
    assert passed(on_nan("swallows", "softmax", device=device, lacks=["nan"]))


def test_a_nan_must_reach_a_gradient(on_nan, passed):
    assert passed(on_nan("square", "square", grad=True))
    assert "x.grad: a NaN in the input must reach" in on_nan("cleans", "square", grad=True).failures["accuracy"]


def test_a_nan_need_not_pass_through_a_zero(on_nan, passed):
    assert passed(on_nan("selects", "odd_ones"))


def test_more_nan_is_excused_only_within_a_row_that_the_formula_mixes(on_nan, passed):
    assert passed(on_nan("scan_by_product", "scan"))
    assert "accuracy" in on_nan("leaks", "scan").failures
    assert "accuracy" in on_nan("spreads", "twice").failures


INDICES = {"shape": ["rows", 3], "dtype": "int64"}


@pytest.mark.parametrize(
    ("kernel", "words"), [("repeats", "must be distinct"), ("strays", "from 0 to 49"), ("spoils_all", "are wrong")]
)
def test_indices_stay_in_range_and_distinct_and_other_rows_stay_right(on_nan, kernel, words):
    assert words in on_nan(kernel, "top", INDICES).failures["accuracy"]


def test_any_valid_integer_will_do_beside_a_nan(on_nan, passed, device):
    assert passed(on_nan("top_of_numbers", "top", INDICES, device=device))
    assert passed(on_nan("quantize_otherwise", "quantize", INDICES, device=device))


def test_a_kernel_of_integers_may_complain_of_a_nan_or_be_spared_it(on_nan):
    assert on_nan("complains", "top", INDICES).evidence == "rejected"
    assert on_nan("repeats", "top", INDICES, lacks=["nan"]).left_out == ("nan",)


def test_a_sampler_gives_a_valid_index_for_a_nan(on_nan, passed):
    output = INDICES | {"tolerance": "distribution"}
    assert passed(on_nan("draws", "chances", output))
    assert "from 0 to 49" in on_nan("draws_beyond", "chances", output).failures["accuracy"]
