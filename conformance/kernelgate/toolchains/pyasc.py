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
    from asc.runtime.config import Platform

    # As pyasc does: take its options out of the keywords, and bind the rest without the function's defaults.
    keywords = {**kernel.default_options, **kwargs}
    codegen = kernel.extract_kwargs(CodegenOptions, keywords)
    options = kernel.extract_kwargs(CompileOptions, keywords)
    arguments = inspect.signature(kernel.fn).bind(*args, **keywords).arguments
    values, constants = kernel.split_args(arguments, inspect.get_annotations(kernel.fn))
    types = {name: kernel.get_arg_type(value) for name, value in values.items()}
    described = {name: (type(kind), kernel.get_arg_dtype(kind)) for name, kind in types.items()}
    key = (kernel, repr([described, constants, codegen, options]))
    if key not in _built:
        module = kernel._run_codegen(Specialization(types, constants), codegen)
        compiler = Compiler.__new__(Compiler)  # its constructor looks for Huawei's compiler
        compiler.options, compiler.soc_version = options, Platform.Ascend910B1
        if not compiler._check_compile_options():
            raise RuntimeError(f"pyasc refuses these compile options: {options}")
        options.verify_sync = False  # that pass can crash
        if options.run_passes:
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
