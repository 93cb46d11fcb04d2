"""Compile CUDA C++ with NVRTC, which needs no nvcc and no GPU."""

from pathlib import Path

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
        try:  # only on a miss, since this import takes as long as a build
            from cuda import pathfinder
            from cuda.core import Program, ProgramOptions

            headers = pathfinder.find_nvidia_header_directory("cudart")
        except (ImportError, RuntimeError) as error:
            raise _missing(error) from error
        # As in the host build, only an FMA that the source asks for is one.
        folders = [str(folder) for folder in (path.parent, headers) if folder]
        options = ProgramOptions(
            name=path.name, arch=architecture, std="c++17", fma=False, lineinfo=True, include_path=folders
        )
        try:
            code = Program(path.read_text("utf-8"), "c++", options).compile("cubin", name_expressions=(name,))
        except Exception as error:  # cuda.core does not export the class that it raises
            raise CompileError(f"NVRTC failed on {path.name}: {error}") from None
        symbol = code.symbol_mapping[name]
        target.write_bytes((symbol.encode() if isinstance(symbol, str) else symbol) + b"\n" + bytes(code.code))

    key = (Path(__file__).read_bytes(), f"{version} {architecture} {path.name} {name}".encode(), *cache.sources(path))
    symbol, _, cubin = cache.cached(key, ".nvrtc", build).read_bytes().partition(b"\n")
    return symbol, cubin


def _missing(error: Exception) -> ToolchainMissing:
    packages = "cuda-core cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime"
    return ToolchainMissing(f"NVRTC is not usable ({error}): pip install {packages}")
