"""Counting what a process holds from the driver, by asking about its addresses."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.engine.device import devices
from kernelgate.engine.device.addresses import allocated_in
from kernelgate.engine.device.usage import bytes_outside_torch
from kernelgate.toolchains.cuda_launch import checked

PAGE, CHUNK, POOL = 2 << 20, 32 << 20, 280 << 30  # an H200's default pool reserves the last
START = 0x307041000


class Driver:
    """Places allocations in rising order, in one span."""

    def __init__(self):
        self.end, self.allocations, self.queries = START, [], 0
        self.align(PAGE)

    def align(self, multiple):
        self.end += -self.end % multiple

    def allocate(self, size):
        self.align(512)
        if size > -self.end % PAGE:
            self.align(PAGE)
        self.allocations.append(range(self.end, self.end + size))
        self.end += size

    def reserve(self, size):
        self.align(CHUNK)
        self.end += size

    def allocation_at(self, address):
        self.queries += 1
        return next((allocation for allocation in self.allocations if address in allocation), None)

    def count(self):
        return allocated_in(range(START, self.end + -self.end % CHUNK), self.allocation_at)


@settings(max_examples=30)
@given(st.lists(st.integers(1, PAGE) | st.integers(PAGE, 3 * CHUNK) | st.just(POOL), max_size=8))
def test_every_allocation_counts_once_whatever_is_reserved_between(sizes):
    driver = Driver()
    for size in sizes:
        driver.reserve(size) if size == POOL else driver.allocate(size)
    assert driver.count() == sum(size for size in sizes if size != POOL)


@pytest.mark.parametrize("is_before_the_pool", [False, True])
def test_beside_a_pool_a_free_page_hides_nothing(is_before_the_pool):
    driver = Driver()
    driver.reserve(0 if is_before_the_pool else POOL)
    for size in (PAGE, 3000, 2**18):
        driver.allocate(size)
    driver.reserve(POOL if is_before_the_pool else 0)
    del driver.allocations[0]
    assert driver.count() == 3000 + 2**18


def test_a_pool_is_not_searched_page_by_page():
    driver = Driver()
    driver.reserve(POOL)
    assert driver.count() == 0 and driver.queries < POOL / PAGE / 8


@pytest.mark.gpu
def test_allocations_beside_a_wide_reservation():
    from cuda.bindings import driver

    torch.zeros(1, device="cuda")
    device, sizes = devices.device_of("cuda"), [6 << 20, 64 << 20, 1 << 30]
    before = bytes_outside_torch(device)
    reserved = checked(driver.cuMemAddressReserve(POOL, 0, 0, 0))
    addresses = [checked(driver.cuMemAlloc(size)) for size in sizes]
    taken = bytes_outside_torch(device) - before
    for address in addresses:
        checked(driver.cuMemFree(address))
    checked(driver.cuMemAddressFree(reserved, POOL))
    assert taken == sum(sizes)
