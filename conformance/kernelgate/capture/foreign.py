"""A call whose arguments are another library's arrays, as a call with tensors."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.capture.example import Example
from kernelgate.capture.freedom import are_close
from kernelgate.capture.running import as_the_caller_left_it
from kernelgate.engine.data.objects import private_copy
from kernelgate.spec.vocabulary import NOT_FOR_JAX
from kernelgate.tensors import arrays
from kernelgate.tensors.trees import leaves_of_result, tensors_in


class WithTensors(NamedTuple):
    kernel: Callable[..., Any]
    oracle: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    skipped: dict[str, str]  # checks that cannot apply


def with_tensors(
    kernel: Callable[..., Any], oracle: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> WithTensors:
    """An array beside tensors stays as it is. The oracle gets tensors if it takes them, since `auto` follows those."""
    given = Example.of(args, kwargs)
    libraries = set(map(arrays.library_of, given.leaves.values())) - {None}
    if not libraries or tensors_in("", (args, kwargs)):
        return WithTensors(kernel, oracle, args, kwargs, {})
    library = str(min(libraries, key=lambda name: name == "numpy"))  # the others take numpy's arrays too
    example = given.mapped(lambda leaf: arrays.as_tensor(leaf) if arrays.library_of(leaf) == library else leaf)
    with as_the_caller_left_it(example.accelerator):
        oracle = oracle if _takes_tensors(oracle, example, library) else arrays.on_tensors(oracle, library)
    skipped = NOT_FOR_JAX if library == "jax" and example.accelerator else {}
    return WithTensors(arrays.on_tensors(kernel, library), oracle, example.args, example.kwargs, skipped)


def _takes_tensors(oracle: Callable[..., Any], example: Example, library: str) -> bool:
    """numpy's functions take them, but answer with arrays. And `x.var()` is another formula for each."""
    by_tensors, by_arrays = (_answer(each, example) for each in (oracle, arrays.on_tensors(oracle, library)))
    if by_tensors is None or any(map(arrays.library_of, by_tensors)):
        return False
    return by_arrays is None or (len(by_arrays) == len(by_tensors) and all(map(_agree, by_tensors, by_arrays)))


def _answer(oracle: Callable[..., Any], example: Example) -> list[Any] | None:
    copies = example.mapped(private_copy)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return list(leaves_of_result(private_copy(oracle)(*copies.args, **copies.kwargs)).values())
    return None


def _agree(a: Any, b: Any) -> bool:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return type(a) is type(b)
    return are_close(a, b, 32 * torch.finfo(a.dtype).eps if a.is_floating_point() else 0)
