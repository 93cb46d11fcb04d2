"""The names of the kernels that some work launches on an NVIDIA GPU."""

import functools
import hashlib
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from kernelgate.engine.device.devices import Device
from kernelgate.tensors import torch_private
from kernelgate.toolchains import triton_builds
from kernelgate.toolchains.cuda_launch import checked

# As in `{ID | 0 (topoId: 2) | _Z5twicePf\<\<\<4,64,0\>\>\>}`
_DRAWN_KERNEL = re.compile(r"([^\s|]+?)\\<\\<\\<")


def in_graph(handle: int) -> tuple[str, ...]:
    """None that the driver cannot name, as one from before CUDA 12.3 cannot."""
    from cuda.bindings import driver

    graph, names, kinds = driver.CUgraph(handle), set(), driver.CUgraphNodeType
    count = driver.cuGraphGetNodes(graph)[2]
    for node in driver.cuGraphGetNodes(graph, count)[1] if count else ():
        kind = driver.cuGraphNodeGetType(node)[1]
        if kind in (kinds.CU_GRAPH_NODE_TYPE_GRAPH, kinds.CU_GRAPH_NODE_TYPE_CONDITIONAL):
            return _in_nested_graph(graph)
        if kind == kinds.CU_GRAPH_NODE_TYPE_KERNEL:
            with suppress(RuntimeError):
                launch = checked(driver.cuGraphKernelNodeGetParams(node))
                name = driver.cuFuncGetName(launch.func) if int(launch.func) else driver.cuKernelGetName(launch.kern)
                names.add(_short(checked(name).decode(errors="replace")))
    return tuple(sorted(names))


def _in_nested_graph(graph: Any) -> tuple[str, ...]:
    """The driver does not give the bodies of a conditional node, but its drawing of a graph has them."""
    from cuda.bindings import driver

    with tempfile.NamedTemporaryFile("r", errors="replace") as drawing:
        detail = driver.CUgraphDebugDot_flags.CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE
        checked(driver.cuGraphDebugDotPrint(graph, os.fsencode(drawing.name), detail))
        return in_drawing(drawing.read())


def in_drawing(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(map(_short, _DRAWN_KERNEL.findall(text)))))


@contextmanager
def profiled(device: Device, names: list[str]) -> Iterator[None]:
    """Adds those of the block's own work to `names`."""
    device.synchronize()
    builds: list[object] = []
    with warnings.catch_warnings(action="ignore"), triton_builds.noting_launches(builds):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield
            device.synchronize()
        on_device = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    kernels = {_short(name) for name in on_device if not name.startswith(("Memcpy", "Memset"))}
    names += triton_builds.told_apart(kernels, builds)


@functools.cache
def _short(name: str) -> str:
    """A template's arguments can fill a page, so a hash stands for them: `flash_fwd_kernel<#3fa2c1>`."""
    name = torch_private.demangled(name).replace("(anonymous namespace)::", "")
    head = re.split(r"[<(]", name)[0]
    base = head.split()[-1].rpartition("::")[2] if head.strip() else name
    if not name.startswith(f"{head}<"):
        return base
    arguments = name.removeprefix(head)
    # CUTLASS's kernels are all called Kernel2, and have their names as their one argument.
    if simple := re.match(r"<([\w:]+)>\(", arguments):
        return f"{base}<{simple[1]}>"
    return f"{base}<#{hashlib.sha256(arguments.encode()).hexdigest()[:6]}>"
