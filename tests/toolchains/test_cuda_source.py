"""kernelgate.cuda.Source. Tests that take `device` hold the emulation and a GPU to the same answers."""

import pytest
import torch

from kernelgate.cuda import Source
from kernelgate.toolchains.state import CompileError


@pytest.fixture
def source(write):
    return lambda text: Source(write("kernel.cu", "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n" + text))


def test_barriers_shared_memory_and_warps(source, device):
    kernel = source("""
        __global__ void kernel(int* out) {
          __shared__ int values[64];
          const int t = threadIdx.y * blockDim.x + threadIdx.x;
          if (t >= 64) return;
          values[t] = t + 100 * blockIdx.y;
          __syncthreads();
          out += (blockIdx.y * 64 + t) * 6;
          out[0] = values[63 - t];
          out[1] = __shfl_xor_sync(~0u, t, 5);
          out[2] = __shfl_down_sync(~0u, t, 3, 8);
          out[3] = __shfl_up_sync(~0u, t, 3, 8);
          out[4] = __shfl_sync(~0u, t, 18, 16);
          out[5] = __ballot_sync(~0u, t % 32 < 3);
        }""")
    out = torch.zeros(2, 64, 6, dtype=torch.int32, device=device)
    kernel.launch("kernel", (1, 2), (16, 6), out)
    for block in range(2):
        assert out[block].tolist() == [
            [63 - t + 100 * block, t ^ 5, t + 3 * (t % 8 < 5), t - 3 * (t % 8 > 2), t // 16 * 16 + 2, 7]
            for t in range(64)
        ]


@pytest.mark.parametrize(
    ("dtype", "name", "narrow", "widen"),
    [
        (torch.float16, "__half", "__float2half_rn", "__half2float"),
        (torch.bfloat16, "__nv_bfloat16", "__float2bfloat16_rn", "__bfloat162float"),
    ],
)
def test_conversions_match_torch_on_every_value_and_midpoint(source, device, dtype, name, narrow, widen):
    kernel = source(f"""
        __global__ void kernel(const float* x, {name}* y, float* z) {{
          const int i = blockIdx.x * 256 + threadIdx.x;
          z[i] = {widen}(y[i] = {narrow}(x[i]));
        }}""")
    every = torch.arange(65536).short().view(dtype).float()
    middle = (every.double() + every.roll(1).double().clamp(-(2.0**128), 2.0**128)).div(2).float()
    x = torch.cat([every, middle, middle.nextafter(every), middle.nextafter(every.roll(1))]).to(device)
    y, z = torch.empty_like(x, dtype=dtype), torch.empty_like(x)
    kernel.launch("kernel", len(x) // 256, 256, x, y, z)
    torch.testing.assert_close((y, z), (x.to(dtype), x.to(dtype).float()), rtol=0, atol=0, equal_nan=True)


def test_only_an_fma_that_the_source_asks_for_is_one(source, device):
    out = torch.zeros(2, device=device)
    kernel = source("__global__ void kernel(float* y, float a, float c) { y[0] = a * a + c; y[1] = fmaf(a, a, c); }")
    kernel.launch("kernel", 1, 1, out, 1 + 2**-12, -1.0)
    assert out.tolist() == [2**-11, 2**-11 + 2**-24]


def test_arguments_take_the_width_of_their_parameters(source, device):
    kernel = source("""
        __global__ void kernel(double* y, int a, long long b, bool c, double d, const int* e) {
          y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e == nullptr;
        }""")
    out = torch.zeros(5, dtype=torch.float64, device=device)
    kernel.launch("kernel", 1, 1, out, -3, 2**40, True, 0.1, None)
    assert out.tolist() == [-3, 2**40, 1, 0.1, 1]
    with pytest.raises(OverflowError):
        kernel.launch("kernel", 1, 1, out, 2**32, 0, True, 0.1, None)
    with pytest.raises(TypeError, match="takes 6 arguments"):
        kernel.launch("kernel", 1, 1, out)


@pytest.mark.parametrize("body", ["__nanosleep(1);", "extern __shared__ int s[]; *y = s[0];"])
def test_what_emulation_lacks_is_a_compile_error(source, body):
    with pytest.raises(CompileError):
        source(f"__global__ void kernel(int* y) {{ {body} }}").launch("kernel", 1, 1, torch.zeros(1))


def test_an_edited_header_is_rebuilt(source, write, device):
    out = torch.zeros(1, device=device)
    for value in (1, 2):
        write("value.cuh", f"#define VALUE {value}\n")
        source('#include "value.cuh"\n__global__ void kernel(float* y) { *y = VALUE; }').launch("kernel", 1, 1, out)
        assert out.item() == value


@pytest.mark.parametrize(
    ("grid", "block"), [(0, 1), (1, 0), ((1, 65536), 1), (2**31, 1), (1, (64, 32)), (1, (1, 1, 65))]
)
def test_an_empty_or_oversized_launch_is_refused(source, grid, block):
    with pytest.raises(RuntimeError, match="invalid launch configuration"):
        source("__global__ void kernel(float* y) {}").launch("kernel", grid, block, torch.zeros(1))


def test_shared_memory_is_limited_for_each_kernel_and_not_for_the_file(source):
    body = "(float* y) { __shared__ volatile float s[%d]; s[threadIdx.x] = 1; *y = s[0]; }"
    sizes = {"a": 8192, "b": 8192, "huge": 16384, "small": 3}
    kernels = source("\n".join(f"__global__ void {name}{body % size}" for name, size in sizes.items()))
    kernels.launch("a", 1, 1, out := torch.zeros(1))
    assert out.item() == 1
    for name, words in (("huge", "48 KiB"), ("small", "index 3 is outside")):
        with pytest.raises(RuntimeError, match=words):
            kernels.launch(name, 1, 4, out)
