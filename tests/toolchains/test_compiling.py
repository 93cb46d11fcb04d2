"""Kernels compile for GPUs that are not at hand. This shows no more than that."""

import importlib.util
import re
import sys

import pytest

from kernelgate.spec.loading import BUNDLED
from kernelgate.toolchains.nvrtc import compile_kernel
from kernelgate.toolchains.state import CompileError

CUDA = BUNDLED.parent / "kernels/cuda"
KERNELS = {
    "affine_quantize.cu": ["affine_quantize<float>", "affine_quantize<__half>"],
    "dcnv4.cu": ["dcnv4<float, float, 1, i64>", "dcnv4<__half, __half, 8, int>", "dcnv4<signed char, __half, 16, int>"],
    "nvfp4.cu": ["nvfp4_amax", "nvfp4_quantize"],
    "patchify.cu": ["patchify<4>"],
    "rope.cu": ["rope<__nv_bfloat16, 4, 4, true>", "rope<__half, 1, 1, false>"],
    "w4a4_matmul.cu": ["w4a4_matmul<__half, 1, false>", "w4a4_matmul<__nv_bfloat16, 8, true>"],
}


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed for the tests on Linux only")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("path", sorted(CUDA.glob("*.cu")), ids=lambda path: path.name)
def test_cuda_kernels(path, architecture):
    names = KERNELS[path.name]
    assert len({name.partition("<")[0] for name in names}) == len(re.findall("__global__", path.read_text()))
    for name in names:
        symbol, cubin = compile_kernel(path, name, architecture)
        assert cubin.startswith(b"\x7fELF")
        assert symbol in cubin


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed for the tests on Linux only")
def test_a_mistake_is_told_in_the_compilers_words_even_where_cuda_core_cannot_load(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core", None)
    with pytest.raises(CompileError, match=r'broken\.cu\(1\).*"nothing" is undefined'):
        compile_kernel(write("broken.cu", "__global__ void fill(int* y) { *y = nothing; }"), "fill", "sm_90")


@pytest.mark.skipif(not importlib.util.find_spec("cutlass"), reason="needs the cute extra")
@pytest.mark.parametrize("architecture", ["sm_90a", "sm_100a"])
def test_the_cute_kernel(command, write, tmp_path, architecture):
    script = f"""
        import itertools, pathlib
        from kernelgate.engine.usercode.functions import load
        from kernelgate.spec.plans import Function
        compiled = load(Function(pathlib.Path({str(CUDA.parent / "cute/nvfp4.py")!r}), "compiled", None)).function
        for configuration in itertools.product((2, 16), (False, True), (False, True)):
            assert compiled({architecture!r}, *configuration) is compiled({architecture!r}, *configuration)
    """
    outcome = command(write("compile_cute.py", script).stem, CUTE_DSL_KEEP="cubin")
    assert outcome.status == 0, outcome.output
    assert [path.read_bytes()[:4] for path in tmp_path.glob(f"*.{architecture}.cubin")] == [b"\x7fELF"] * 8


def test_a_missing_extra_is_one_line_with_its_install_command(run, write):
    write("cutlass.py", "raise ModuleNotFoundError(name='cutlass')")
    outcome = run("nvfp4_quantize", "--case", "*/cute/shapes/*")
    assert outcome.status == 5
    assert outcome.output.count("pip install '.[cute]'") == 1
    assert "skipped 18: the module 'cutlass' is not installed" in outcome.output
