"""Turn a pyasc kernel into Ascend C with pyasc's own front end, and build that against the CPU model."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernelgate.toolchains.hostbuild import HostKernel
from kernelgate.toolchains.state import CompileError

_FFTS = torch.zeros(1, dtype=torch.int64)  # the emitted function takes this as a last argument, and reads it
_built: dict[tuple[Any, str], HostKernel] = {}


def emulated(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[HostKernel, list[Any]]:
    """The kernel, built for these arguments' types and constants, and its run-time arguments.

    This is the one place that uses pyasc's private API, which is why its version is pinned.
    """
    from asc.codegen.function_visitor import CodegenOptions
    from asc.codegen.specialization import Specialization
    from asc.runtime.compiler import CompileOptions, Compiler

    bound = inspect.signature(kernel.fn).bind(*args, **kwargs)
    bound.apply_defaults()
    values, constants = kernel.split_args(bound.arguments, inspect.get_annotations(kernel.fn))
    types = {name: kernel.get_arg_type(value) for name, value in values.items()}
    key = (kernel, repr([[(type(t), kernel.get_arg_dtype(t)) for t in types.values()], constants]))
    if key not in _built:
        options = dict(kernel.default_options)
        module = kernel._run_codegen(Specialization(types, constants), kernel.extract_kwargs(CodegenOptions, options))
        compiler = Compiler.__new__(Compiler)  # its constructor looks for Huawei's compiler
        compiler.options = kernel.extract_kwargs(CompileOptions, options | {"verify_sync": False})  # that can crash
        compiler.run_passes(module)
        _built[key] = _build(compiler.run_translation(module), kernel.fn.__name__)
    return _built[key], [*values.values(), _FFTS]


def _build(source: str, name: str) -> HostKernel:
    source = source.replace(f" {name}(", " emulated_kernel(", 1)  # it has C linkage, and may be called `abs`
    try:
        return HostKernel(source, "emulated_kernel")
    except CompileError as error:
        lines = source.splitlines()
        numbers = sorted({int(number) for number in re.findall(r"<stdin>:(\d+):\d+: +(?:error|required)", str(error))})
        calls = [re.sub(r"^.* = ", "", lines[number - 1].strip()) for number in numbers if number <= len(lines)]
        if not calls:
            raise
        listed = "\n  ".join(calls[:5])
        raise CompileError(f"{name} uses Ascend C that kernelgate's CPU model does not cover:\n  {listed}") from None
