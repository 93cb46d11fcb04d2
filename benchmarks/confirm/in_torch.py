"""torch's product on a CPU."""

import torch

from benchmarks.confirm.showing import show


def a_cpu_with_amx_reads_past_the_rows_of_a_bfloat16_matrix() -> str:
    """When their length is odd. Here they are cut from rows that go on with NaN."""
    a = torch.full([32, 37], torch.nan, dtype=torch.bfloat16)[:, :33].fill_(1)
    spoilt = int((a @ torch.ones(33, 32, dtype=torch.bfloat16)).isnan().sum())
    return f"{spoilt} elements of a product of ones are NaN" if spoilt else ""


if __name__ == "__main__":
    show(on_any_device=[a_cpu_with_amx_reads_past_the_rows_of_a_bfloat16_matrix])
