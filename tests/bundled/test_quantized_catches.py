"""The specs of quantized operations admit the ways in which libraries differ, and stop the faults beside them."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, lookup

OPS = """
    import torch

    def floored(x, is_wrong):
        scales = x.float().abs().amax(1, keepdim=True).clamp(min=2**-7 if is_wrong else 2**-9) / 448
        return (x / scales).clamp(-448, 448).to(torch.float8_e4m3fn), scales

    def not_floored(x, is_wrong):
        scales = x.float().abs().amax(1, keepdim=True) / 448
        q = x / scales if is_wrong else (x / scales).nan_to_num(0)
        return q.clamp(-448, 448).to(torch.float8_e4m3fn), scales

    def symmetric(x, scale, quant_dtype, is_wrong):
        return (x / scale).round().clamp(-126 if is_wrong else -127, 127).to(quant_dtype), scale.clone()

    def pack(codes):
        return codes[0::2] << 4 | codes[1::2]

    def own_packing(a, packed, scales, group_size, is_wrong):
        halves = [packed & 15, packed >> 4] if is_wrong else [packed >> 4, packed & 15]
        return a @ ((torch.stack(halves, 1).flatten(0, 1).int() - 8) * scales.repeat_interleave(group_size, 0))

    def by_head(key, value, key_cache, value_cache, slot_mapping, k_scale, v_scale, is_wrong):
        for cache, new, scale in ((key_cache, key, k_scale), (value_cache, value, v_scale)):
            new = new / (scale[:1] if is_wrong else scale)[:, None]
            cache.flatten(0, 1)[slot_mapping] = new.clamp(-448, 448).to(cache.dtype)

    def by_exponents(a, b, scale_a, scale_b, dtype, scale_block_k, scale_block_n, is_wrong):
        scale_a, scale_b = (2.0 ** (each.view(torch.uint8).int() - 127) for each in (scale_a, scale_b))
        blocks = torch.arange(a.shape[1]) // (2 * scale_block_k if is_wrong else scale_block_k)
        columns = torch.arange(b.shape[1]) // scale_block_n
        return ((a.float() * scale_a[:, blocks]) @ (b.float() * scale_b[blocks][:, columns])).to(dtype)

    def in_fp4(a, b, scale_a, scale_b, dtype, is_wrong):
        levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 4 if is_wrong else 6])
        a, b = (levels[(x.float().abs()[..., None] - levels).abs().argmin(-1)].copysign(x.float()) for x in (a, b))
        blocks = torch.arange(a.shape[1]) // 16
        return ((a * scale_a.float()[:, blocks]) @ (b * scale_b.float()[blocks])).to(dtype)
"""
PER_TOKEN = "scaling=token,group=0,quant_dtype=float8_e4m3fn"
BY_HEAD = "params={scales_by_head: true, value_size: 64}"
MXFP8 = "params={scale_block_k: 32, scale_dtype: float8_e8m0fnu}"
NVFP4 = "params={scale_block_k: 16, scale_dtype: float8_e4m3fn, fp4_values: true}"


@pytest.mark.parametrize(
    ("name", "kernel", "case", "option"),
    [
        ("fp8_quantize", "floored", f"{PER_TOKEN},x.values=normal", "params={}"),
        ("fp8_quantize", "not_floored", f"{PER_TOKEN},x.values=zero_rows", "params={}"),
        ("fp8_quantize", "symmetric", "static,group=0,quant_dtype=int8,x.values=outliers", "params={}"),
        ("w4a16_gemm", "own_packing", "k=512,group=64,has_zeros=false", "inputs={packed: {from: ops.py:pack}}"),
        ("kv_cache_write", "by_head", "tokens=1,heads=8,size=128,page_size=16,kv_cache_dtype=fp8", BY_HEAD),
        ("scaled_gemm", "by_exponents", "m=132,n=384,k=512,scaling=block", "params={scale_dtype: float8_e8m0fnu}"),
        ("scaled_gemm", "by_exponents", "m=4,n=128,k=128,scaling=block", MXFP8),
        ("scaled_gemm", "in_fp4", "m=12,n=128,k=256,dtype=bfloat16,scaling=block", NVFP4),
    ],
)
def test_the_wrong_kernel_fails_and_its_right_twin_passes(write, supervisor, monkeypatch, name, kernel, case, option):
    monkeypatch.chdir(write("ops.py", OPS).parent)
    listed = write("listed.yaml", f"version: 1\nextends: {lookup.bundled()[name]}\ngrids: {{sweep: null}}")
    supervisor.settings = Settings()
    for is_wrong in (False, True):
        options = [f"kwargs={{is_wrong: {str(is_wrong).lower()}}}", option]
        spec = loading.load(listed).with_candidate(loading.candidate(f"ops.py:{kernel}@cpu", listed.parent, options))
        [chosen] = [each for each in expand(spec) if case in each.id]
        verdict = supervisor.run(chosen.plan())
        assert not (verdict.error or verdict.skip), verdict
        assert list(verdict.failures) == ["accuracy"] * is_wrong, verdict
