"""Small right and faulty cases, each aimed at some constant of `auto`. A name says what is imitated."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.auto import faults, imitations, oracles
from benchmarks.auto.imitations import fast_exp, one_by_one, tensor_cores, to_bits
from benchmarks.auto.trials import BF16, DEVICE, FP8, FP16, FP32, Dice, Trial

Function = Callable[..., Tensor]
Draw = Callable[[Dice], tuple[Tensor, ...]]


class Case(NamedTuple):
    name: str
    is_right: bool
    kernel: Function
    oracle: Function
    draw: Draw
    declared: dict[str, Any]

    def trial(self) -> Trial:
        """Its kernel has run, so that it can be judged many times."""
        args = self.draw(Dice("constants"))
        got = self.kernel(*args)
        return Trial(self.name, "", lambda *_: got, self.oracle, args, self.declared)


def right(name: str, kernel: Function, oracle: Function, draw: Draw, **declared: Any) -> Case:
    return Case(name, True, kernel, oracle, draw, declared)


def faulty(name: str, kernel: Function, oracle: Function, draw: Draw, **declared: Any) -> Case:
    return Case(name, False, kernel, oracle, draw, declared)


def planted(name: str, dtype: torch.dtype, size: int = 512) -> Case:
    """One of the faults that `score` counts."""
    [fault] = [each for each in faults.FAULTS if each.name == name]
    kernel = faults.as_kernel(functools.partial(fault.wrong, dtype), dtype)
    declared = {"steps": dtype} if fault.in_steps else {}
    return Case(name, False, kernel, fault.oracle, lambda dice: fault.draw(dice, dtype, size), declared)


def data(dtype: torch.dtype, *shapes: tuple[int, ...], kind: str = "normal", scale: float = 1, mean: float = 0) -> Draw:
    return lambda dice: tuple((dice.tensor(FP32, *each, data=kind, scale=scale) + mean).to(dtype) for each in shapes)


def _matrices(dtype: torch.dtype, k: int, kind: str = "normal", rows: int = 8) -> Draw:
    return data(dtype, (rows, k), (k, rows), kind=kind)


def _uniform(*shape: int) -> Draw:
    return lambda dice: (torch.as_tensor(dice.generator.random(shape), device=DEVICE).float(),)


def _times(factor: float, function: Function) -> Function:
    return lambda *args: function(*args) * factor


def _with_one_off(function: Function, by: float) -> Function:
    def kernel(*args: Tensor) -> Tensor:
        result = function(*args).clone()
        result.view(-1)[result.numel() // 3] += by
        return result

    return kernel


def _total(x: Tensor) -> Tensor:
    return x.sum(-1)


def _total_without(count: int) -> Function:
    return lambda x: x[:, count:].double().sum(-1).to(x.dtype)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return a.float() @ b.float()


def _product_without(count: int) -> Function:
    return lambda a, b: (a[:, count:].double() @ b[count:].double()).float()


def _scaled_product(a: Tensor, b: Tensor, dtype: torch.dtype = FP32) -> Tensor:
    return (a.float() * 1.1).to(dtype).float() @ b.float()


def _elu(x: Tensor) -> Tensor:
    return torch.where(x > 0, x, x.exp() - 1)


def _mish(x: Tensor) -> Tensor:
    return x * (2 * (2 * (x.clamp(min=0) + (1 + (-x.abs()).exp()).log())).sigmoid() - 1)


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def _gates(length: int) -> Draw:
    return lambda dice: (-functional.softplus(dice.tensor(FP32, 32, length)), dice.tensor(FP32, 32, length))


def _delta_rule_data(dice: Dice) -> tuple[Tensor, ...]:
    q, k = (functional.normalize(dice.tensor(FP32, 64, 32), dim=-1).to(BF16) for _ in range(2))
    return q, k, dice.tensor(BF16, 64, 32), -dice.tensor(FP32, 64, 1).abs() / 16, dice.tensor(BF16, 64, 1).sigmoid()


def _scan_with_decay(factor: float) -> Function:
    return lambda decay, x: imitations.chunked_scan(decay * factor, x)


def _power(x: Tensor) -> Tensor:
    return functools.reduce(torch.mul, [1.25] * 24, x)


def _normalized(x: Tensor) -> Tensor:
    return x * x.square().mean().rsqrt()


def _rise_and_fall(dice: Dice) -> tuple[Tensor, ...]:
    a, b = _matrices(FP16, 1024, "one sign", rows=16)(dice)
    return torch.cat([a, a], 1), torch.cat([b, b * -0.99])


def _is_not_zero(x: Tensor) -> Tensor:
    return (x * 1.1 - 3).bool()


def _values(*values: float) -> Draw:
    return lambda _: (torch.tensor(values, device=DEVICE),)


def _codes(x: Tensor) -> Tensor:
    return (x / 0.3).round().to(torch.int8)


def _near_ties(offset: float) -> Draw:
    return lambda _: ((torch.arange(20, 120, device=DEVICE) + offset) * 0.3,)


_HEADS = data(BF16, (2, 32, 64), (2, 512, 64), (2, 512, 64))
_ROWS, _WIDE_ROWS = data(FP32, (16, 4096)), data(FP32, (16, 4096), scale=3)
_IMAGE = data(BF16, (1, 32, 12, 12), (16, 32, 5, 5))
_flash = faults.as_kernel(functools.partial(faults.flash, BF16), BF16)
_fp8_cores = functools.partial(tensor_cores, bits=14, spare_bits=0, block=32)
_scan, _recurrence = imitations.chunked_scan, imitations.recurrence

# fmt: off
FLASH = right("attention with bf16 probabilities", _flash, oracles.attention, _HEADS)
OPERANDS = right("bf16 operands, rounded after a factor", functools.partial(_scaled_product, dtype=BF16),
                 _scaled_product, _matrices(BF16, 256, rows=64))
LAYER_NORM = right("torch's fp32 `layer_norm`", _layer_norm, oracles.layer_norm,
                   data(FP32, (64, 512), (512,), (512,), mean=4))
EAGER = right("an eager bf16 RMS norm", oracles.rms_norm, oracles.rms_norm, data(BF16, (64, 512), (512,)), steps=BF16)
ONE_FACTOR = right("one bf16 factor on a whole output", _normalized, _normalized, data(BF16, (4096,), scale=3),
                   steps=BF16)
FEW = OPERANDS._replace(name="nine products with bf16 operands", kernel=lambda a, b: OPERANDS.kernel(a, b).to(BF16),
                        draw=_matrices(BF16, 256, rows=3))
MISH = right("Mish by a sigmoid", _mish, functional.mish, data(FP32, (512, 512), scale=0.7, mean=-0.7))
ONE_OFF = faulty("one element of attention off by 0.01", _with_one_off(_flash, 0.01), oracles.attention, _HEADS)
ACCUMULATOR = planted("attention: a 16-bit accumulator", BF16)
LOG2_E = planted("softmax: log2(e) as 1.4427", FP32)

ELEMENTS = (MISH, FLASH, LAYER_NORM, ONE_OFF)
FLOORS = (FLASH, LAYER_NORM, EAGER, ACCUMULATOR, ONE_OFF)
ALL_TOGETHER = (
    FLASH, OPERANDS, ACCUMULATOR,
    faulty("operands rounded to 7 bits for 8", lambda a, b: to_bits(a.float() * 1.1, 7) @ b.float(), _scaled_product,
           _matrices(BF16, 256, rows=24)),
)
LEANS = (FLASH, ONE_FACTOR, FEW, planted("attention: a truncated result", BF16),
         planted("SwiGLU: truncation, under `steps: dtype`", BF16))
STEPS = (
    EAGER, LAYER_NORM, LOG2_E,
    right("eager bf16 RoPE", oracles.rotate, oracles.rotate, data(BF16, (64, 64), (64, 64), (64, 64)), steps=BF16),
    faulty("an eager bf16 RMS norm, 2% too large", _times(1.02, oracles.rms_norm), *EAGER[3:5], steps=BF16),
)
FUNCTIONS = (
    right("`exp` by `exp2`, of values up to 80", fast_exp, torch.exp, data(FP32, (16, 4096), scale=18)),
    right("`exp` good to 22 bits, imitated", lambda x: to_bits(x.exp(), 22), torch.exp, _ROWS),
    right("`rsqrt` good to 22 bits, imitated", lambda x: to_bits(x.rsqrt(), 22), torch.rsqrt, _uniform(16, 4096)),
    faulty("`rsqrt` good to 18 bits", lambda x: to_bits(x.rsqrt(), 18), torch.rsqrt, _uniform(16, 4096)),
    LOG2_E,
)
ALGEBRA = (
    right("ELU by `exp`", _elu, functional.elu, _ROWS),
    MISH,
    faulty("ELU by `exp`, of values near 1/256", _elu, functional.elu, data(FP32, (16, 4096), scale=1 / 256)),
    faulty("one element of ELU off by 1e-5", _with_one_off(_elu, 1e-5), functional.elu, _ROWS),
)
RECURRENCES = (
    right("a chunked scan of 32", _scan, _recurrence, _gates(32)),
    faulty("24 factors in a row, with the least result off by a millionth of a typical one",
           lambda x: _power(x) + 2.5e-4 * (x.abs() == x.abs().min()), _power, _ROWS),
)
LONG_RECURRENCES = (
    right("a chunked scan of 128", _scan, _recurrence, _gates(128)),
    faulty("a scan of 256 whose decay is 0.001% off", _scan_with_decay(1.00001), _recurrence, _gates(256)),
)
UPDATES = (
    right("a chunked delta rule", imitations.chunked_delta_rule, imitations.delta_rule, _delta_rule_data),
    faulty("a delta rule with a decay 2% off",
           lambda q, k, v, g, b: imitations.chunked_delta_rule(q, k, v, g * 1.02, b),
           imitations.delta_rule, _delta_rule_data),
)
MEETINGS = (
    right("`x * 1.1 - 3` is 0 at 3 / 1.1", _is_not_zero, _is_not_zero, _values(3 / 1.1, 1)),
    faulty("`x * 1.1 - 3` taken as 0 at 2.72728", lambda x: x < 2, _is_not_zero, _values(2.72728, 1)),
)
EDGES = (
    right("a quantizer that multiplies by 1 / scale", lambda x: (x * (1 / 0.3)).round().to(torch.int8), _codes,
          _near_ties(0.5)),
    right("ReLU of a product with bf16 operands", lambda a, b: _scaled_product(a, b, BF16).relu(),
          lambda a, b: _scaled_product(a, b).relu(), _matrices(BF16, 64, rows=256)),
    faulty("a quantizer that rounds 0.499 up", lambda x: (x / 0.3 + 0.002).round().to(torch.int8), _codes,
           _near_ties(0.499)),
)
CHAINS = (
    right("one accumulator, 2,048 terms", one_by_one, _total, data(FP32, (256, 2048))),
    faulty("terms rounded to 16 bits of significand", lambda x: _total(to_bits(x, 16)), _total, data(FP32, (256, 256))),
)
DRIFTS = (
    right("one accumulator, 2^20 squares, under `sums: chain`", lambda x: one_by_one(x * x), lambda x: _total(x * x),
          data(FP32, (1, 2**20)), sums="chain"),
    right("one accumulator, 2,048 equal terms", one_by_one, _total,
          lambda dice: (_uniform(64, 1)(dice)[0].repeat(1, 2048),)),
    faulty("one of 2,048 terms of one sign lost", _total_without(1), _total, _uniform(64, 2048)),
    faulty("one of 2,048 equal terms lost", _total_without(1), _total, data(FP32, (64, 2048), kind="constant")),
)
TENSOR_CORES = (
    right("FP8 tensor cores, imitated, on 2,048 terms of one sign", _fp8_cores, _product,
          _matrices(FP8, 2048, "one sign"), sums=14),
    right("tensor cores, imitated, on 2,048 terms of one sign", tensor_cores, _product,
          _matrices(FP16, 2048, "one sign")),
    right("tensor cores, imitated, on sums that rise and fall", tensor_cores, _product, _rise_and_fall),
    faulty("one of 2,048 products of one sign lost", _product_without(1), _product, _matrices(FP16, 2048, "one sign")),
    faulty("fp16 results for fp32", lambda a, b: _product(a, b).half().float(), _product, _matrices(FP16, 2048)),
)
STORED_SUMS = (
    right("split-K with bf16 parts, imitated", imitations.split_product, torch.mm, _matrices(BF16, 256, rows=512),
          steps=BF16),
    faulty("a bf16 accumulator under `steps`", functools.partial(imitations.stored_product, block=32), torch.mm,
           _matrices(BF16, 1024, rows=64), steps=BF16),
)
STORED_CONVOLUTIONS = (
    right("a convolution stored after each tap, imitated",
          functools.partial(imitations.stored_convolution, channels=32),
          functional.conv2d, _IMAGE, steps=BF16),
    faulty("a convolution with a bf16 accumulator", functools.partial(imitations.stored_convolution, channels=1),
           functional.conv2d, _IMAGE, steps=BF16),
)
SHORT_CHAINS = (
    right("one accumulator, 2,048 terms in rising order", one_by_one, _total,
          lambda dice: (dice.tensor(FP32, 64, 2048).sort().values,)),
    faulty("a thousandth of 65,536 equal terms lost", _total_without(66), _total,
           data(FP32, (1, 2**16), kind="constant")),
)
CAREFUL_SUMS = (
    right("tensor cores, imitated, on 65,536 terms of one sign", tensor_cores, _product,
          _matrices(FP16, 2**16, "one sign", rows=2)),
    right("one accumulator, 2^18 uniform terms", one_by_one, _total, _uniform(2, 2**18)),
    right("one accumulator, 2^18 squares", lambda x: one_by_one(x * x), lambda x: _total(x * x),
          data(FP32, (1, 2**18))),
    right("one accumulator, 65,536 terms of very unequal size", one_by_one, _total,
          lambda dice: (dice.tensor(FP32, 4, 2**16, scale=4).exp(),)),
    faulty("a thousandth of 65,536 products lost", _product_without(66), _product,
           _matrices(FP16, 2**16, "one sign", rows=1)),
    faulty("0.03% of 2^18 uniform terms lost", _total_without(79), _total, _uniform(1, 2**18)),
)
CANCELLING_SUMS = (
    right("one accumulator, 8,192 terms that cancel", one_by_one, _total, data(FP32, (256, 2**13))),
    faulty("one of 2^18 terms that cancel lost", _total_without(1), _total, data(FP32, (1, 2**18))),
)
CANCELLING_PRODUCTS = (
    right("tensor cores, imitated, on 65,536 terms that cancel", tensor_cores, _product,
          _matrices(FP16, 2**16, rows=32)),
    faulty("4 of 65,536 products that cancel lost", _product_without(4), _product, _matrices(FP16, 2**16, rows=2)),
)
NARROW_OUTPUTS = (
    right("tensor cores, imitated, on 2^18 terms of one sign, to fp16", lambda a, b: tensor_cores(a, b).half(),
          _product, data(FP16, (2, 2**18), (2**18, 2), kind="one sign", scale=0.25)),
    faulty("a hundredth of 2^21 terms lost, in bf16", _total_without(20972), _total,
           data(BF16, (1, 2**21), kind="one sign")),
)
# fmt: on
