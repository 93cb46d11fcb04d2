import pytest
import torch

from kernelgate.cases.expansion import expand
from kernelgate.spec import loading


@pytest.mark.parametrize("k_major", [False, True])
def test_the_oracle_sums_as_a_plain_loop_does(bundled, k_major):
    m, n, k = 2, 3, 64
    torch.manual_seed(0)
    a, w = torch.randint(256, (m, k // 2), dtype=torch.uint8), torch.randint(256, (n * k // 2,), dtype=torch.uint8)
    codes = torch.randint(-128, 128, (2, 16), dtype=torch.int8)
    reference = bundled("oracles/w4a4_matmul.py:reference")
    answer = reference(a, w, torch.ones(m), torch.ones(n).bfloat16(), *codes, 0.5, 0.25, n, k, weight_k_major=k_major)

    def code(table, byte, index):
        return int(codes[table, int(byte) >> 4 * (index % 2) & 15])

    def weight(column, i):
        return w[i // 2 * n + column if k_major else column * k // 2 + i // 2]

    assert answer.a.tolist() == [
        [sum(code(0, a[row, i // 2], i) * code(1, weight(column, i), i) for i in range(k)) for column in range(n)]
        for row in range(m)
    ]
    assert (answer.b == 0.125).all()


def test_the_decode_grid_is_whole():
    cases = [case for case in expand(loading.load(loading.BUNDLED / "w4a4_matmul.yaml")) if case.grid == "decode"]
    assert len(cases) >= 170
    assert all(case.plan().outputs["y"].tolerance == {"fma": 1} for case in cases)


def test_the_kernel_refuses_what_is_outside_its_contract(bundled):
    kernel = bundled("kernels/cuda/w4a4_matmul.py:matmul_packed_w4a4_int8")
    packed, codes = torch.zeros(1, 32, dtype=torch.uint8), torch.zeros(16, dtype=torch.int8)
    sizes = {"activation_scale": 1, "weight_scale": 1, "out_features": 1}
    with pytest.raises(ValueError, match="multiple of 64"):
        kernel(packed, packed, torch.ones(1), torch.ones(1).bfloat16(), codes, codes, in_features=32, **sizes)
    with pytest.raises(ValueError, match="row_norms must be"):
        kernel(packed, packed, torch.ones(1), torch.ones(1), codes, codes, in_features=64, **sizes)
