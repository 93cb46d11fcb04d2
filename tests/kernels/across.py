"""y = 2x, with faults that need two calls, two streams or a thread, and with their right twins."""

import collections
import ctypes
import itertools
import threading

import torch

from .streams import api, launch

state = {}
LOCAL = threading.local()
LOCAL.factor = 2


def _cached(key, make):
    if key not in state:
        state[key] = make()
    return state[key]


def _through(x, workspace):
    return launch(workspace.copy_(x), torch.empty_like(x))


def static_output(x):
    return launch(x, _cached(x.shape, lambda: torch.empty_like(x)))


def ring_of_outputs(x):
    return launch(x, next(_cached(x.shape, lambda: itertools.cycle([torch.empty_like(x) for _ in range(9)]))))


def ring_in_numpy(x):
    array = next(_cached("numpy", lambda: itertools.cycle([x.numpy().copy() for _ in range(4)])))
    return launch(x, torch.from_numpy(array))


def thread_local_raises(x):
    return x * LOCAL.factor


def thread_local_default(x):
    return x * getattr(LOCAL, "factor", 1)


def one_workspace(x):
    return _through(x, _cached(x.shape, lambda: torch.empty_like(x)))


def workspace_for_each_stream(x):
    return _through(x, _cached((x.shape, api(x).current_stream()), lambda: torch.empty_like(x)))


def _staged(x, peak, is_guarded):
    """Passes a scalar through the host. `peak` is that of x, so x / peak * peak needs the right one."""
    key = ("staging", api(x).current_stream())
    staging, copied = _cached(key, lambda: (torch.empty(1, pin_memory=x.is_cuda), api(x).Event()))
    is_capturing = api(x).is_current_stream_capturing()
    if is_guarded and not is_capturing:
        copied.synchronize()
    staging.numpy()[0] = peak
    on_device = x.new_empty(1).copy_(staging, non_blocking=True)
    if not is_capturing:
        copied.record()
    return x * 2 + (on_device - peak)


def peak(x):
    return x.max().item()


def rewrites_staging(x, peak):
    return _staged(x, peak, False)


def stages_its_size(x):
    return _staged(x, len(x), False)


def waits_to_rewrite_staging(x, peak):
    return _staged(x, peak, True)


def _by_address(tensor):
    """A graph holds a tensor's address, and not the tensor. The fake device's would hold the tensor."""
    if tensor.is_cuda:
        return tensor
    return torch.frombuffer((ctypes.c_float * len(tensor)).from_address(tensor.data_ptr()), dtype=torch.float32)


def _grown(x, make, keeps_old=False, key="grown"):
    spaces = _cached((key, api(x).current_stream() if key == "grown" and x.is_cuda else None), list)
    if not spaces or len(spaces[-1]) < x.numel():
        spaces[:] = [*(spaces if keeps_old else ()), make(x.numel())]
    return _by_address(spaces[-1])[: x.numel()].view(x.shape)


def regrows_workspace(x):
    return _through(x, _grown(x, x.new_empty))


def keeps_outgrown_workspace(x):
    return _through(x, _grown(x, x.new_empty, keeps_old=True))


def regrows_table(x):
    return x * _grown(x, lambda size: x.new_empty(size).fill_(2), key="table")


def resizes_workspace(x):
    workspace = _cached("resized", lambda: x.new_empty(x.numel()))
    return _through(x, workspace.resize_(max(len(workspace), x.numel()))[: x.numel()].view(x.shape))


def refuses_more_rows(x):
    assert len(x) <= 6
    return x * 2


def crashes_on_more_rows(x):
    return x * 2 if len(x) <= 6 else ctypes.string_at(8)


def keeps_every_output(x):
    _cached("all", list).append(y := x * 2)
    return y


def keeps_every_input(x):
    _cached("all", list).append(x)
    return x * 2


def keeps_recent_inputs(x):
    _cached("recent", lambda: collections.deque(maxlen=40)).append(x)
    return x * 2


def leaks_behind_a_cache(x):
    _cached("recent", lambda: collections.deque(maxlen=100)).append(x.repeat(9, 1))
    return keeps_every_output(x)


def leaves_garbage(x):
    cycle = [x * 2]
    cycle.append(cycle)
    return cycle[0]


def allocates_from_the_driver(x, how):
    from cuda.bindings import driver

    if not torch.cuda.is_current_stream_capturing():
        stream = torch.cuda.current_stream().cuda_stream
        y = x * 2
        _, address = driver.cuMemAllocAsync(4096, stream) if "async" in how else driver.cuMemAlloc(3000)
        if "frees" in how:
            driver.cuMemFreeAsync(address, stream) if "async" in how else driver.cuMemFree(address)
        return y
    return x * 2


def asks_a_simulated_driver(x, frees):
    """Takes 32 KiB. The count overlooks the page of 2 MiB that is being filled."""
    from kernelgate.engine.checks import leak
    from kernelgate.engine.device.usage import Usage

    asked = state["asked"] = state.get("asked", 0) + 1
    leak.usage = lambda device: Usage(0, asked)
    leak.bytes_outside_torch = lambda device: 0 if frees else asked // 64 * 2**21
    return launch(x, torch.empty_like(x))


def needs_a_context(x):
    from cuda.bindings import driver

    assert int(driver.cuCtxGetCurrent()[1]), "invalid device context"
    return x * 2


def leaves_its_stream_current(x):
    y = x * 2
    if not api(x).is_current_stream_capturing():
        (stream := api(x).Stream()).wait_stream(api(x).current_stream())
        api(x).set_stream(stream)
    return y
