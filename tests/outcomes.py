"""What `kernelgate.check` says, for tests."""

import pytest

from kernelgate import check


def failure(*args, **keys):
    with pytest.raises(AssertionError) as raised:
        check(*args, **keys)
    return str(raised.value)
