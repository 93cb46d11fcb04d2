"""Compile CUDA C++ with NVRTC, which needs no nvcc and no GPU."""

import os
from pathlib import Path
from typing import Any

from kernelgate.toolchains import cache
from kernelgate.toolchains.state import CompileError, ToolchainMissing


def compile_kernel(path: Path, name: str, architecture: str) -> tuple[bytes, bytes]:
    """The symbol of the kernel `name`, and a cubin that holds it."""
    try:
        from cuda.bindings import nvrtc

        version = nvrtc.nvrtcVersion()[1:]
    except (ImportError, RuntimeError) as error:
        raise _missing(error) from error

    def build(target: Path) -> None:
        # Not through cuda.core, which refuses to load beside the cuda-bindings that torch asks for.
        try:
            from cuda import pathfinder

            headers = pathfinder.find_nvidia_header_directory("cudart")
        except (ImportError, RuntimeError) as error:
            raise _missing(error) from error
        # As in the host build, only an FMA that the source asks for is one.
        options = [f"-arch={architecture}", "--generate-line-info", "--fmad=false"]
        options += [*(f"--include-path={folder}" for folder in (path.parent, headers) if folder), "--std=c++17"]
        target.write_bytes(b"\n".join(_compile(nvrtc, path, name.encode(), options)))

    key = (Path(__file__).read_bytes(), f"{version} {architecture} {path.name} {name}".encode(), *cache.sources(path))
    symbol, _, cubin = cache.cached(key, ".nvrtc", build).read_bytes().partition(b"\n")
    return symbol, cubin


def _compile(nvrtc: Any, path: Path, name: bytes, options: list[str]) -> tuple[bytes, bytes]:
    def call(function: Any, *arguments: Any) -> Any:
        status, *values = function(*arguments)
        if status:
            raise CompileError(f"NVRTC failed on {path.name}: {status.name}")
        return values[0] if values else None

    def read(size: Any, contents: Any) -> bytes:
        call(contents, program, buffer := bytearray(call(size, program)))
        return bytes(buffer)

    program = call(nvrtc.nvrtcCreateProgram, path.read_bytes(), os.fsencode(path.name), 0, [], [])
    try:
        call(nvrtc.nvrtcAddNameExpression, program, name)
        if status := nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))[0]:
            log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"NVRTC failed on {path.name}: {status.name}\n{log}")
        return call(nvrtc.nvrtcGetLoweredName, program, name), read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _missing(error: Exception) -> ToolchainMissing:
    packages = "cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime"
    return ToolchainMissing(f"NVRTC is not usable ({error}): pip install {packages}")
