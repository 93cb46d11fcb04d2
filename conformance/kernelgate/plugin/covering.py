"""The order of cases under --sanitize-cover, where the first to launch a set of device kernels is the one sanitized."""

import pytest

from kernelgate.model.errors import SpecError
from kernelgate.plugin.items import CaseItem

# Elements of a tensor. A sanitizer is quick up to here, and a race may need a loop to go round twice.
_SMALL = 2**16


def order(items: list[pytest.Item]) -> None:
    """Within each implementation: the small cases from the largest down, and then the others from the smallest up."""
    groups: dict[object, int] = {}

    def key(item: pytest.Item) -> tuple[int, bool, int]:
        if not isinstance(item, CaseItem):
            return groups.setdefault(item.parent, len(groups)), False, 0
        group = groups.setdefault((item.case.spec, item.case.implementation), len(groups))
        try:
            size = item.case.plan().most_elements
        except SpecError:  # the case reports it
            size = 0
        return group, size > _SMALL, abs(size - _SMALL)

    items.sort(key=key)
