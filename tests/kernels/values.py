"""y = 2x: the oracle, right kernels, and kernels whose values or processes go wrong."""

import ctypes
import os
import time

import torch


def oracle(x):
    return x.double() * 2


def returns(x):
    return x + x


def fills(x, y):
    torch.add(x, x, out=y)


def in_place(x):
    x.mul_(2)


def last_column_wrong(x):
    y = x + x
    y[:, -1] += 1
    return y


def refuses(x):
    raise ValueError("n must be even")


def segfaults(x, n):
    return x + x if n % 2 == 0 else ctypes.string_at(8)


def aborts(x, n):
    return x + x if n % 2 == 0 else os.abort()


def exits_quietly(x, n):
    return x + x if n % 2 == 0 else os._exit(0)


def raises_system_exit(x, n):
    if n % 2:
        raise SystemExit(0)
    return x + x


def hangs(x, n):
    if n % 2:
        ctypes.PyDLL(None).sleep(60)  # holds the interpreter's lock, as a stuck extension does
    return x + x


def slow(x):
    time.sleep(0.02)
    return torch.add(x, x)
