"""A device with streams, events, delays and graphs, simulated on CPU tensors.

An implementation that `requires` this file can have `device: fake`, and this module then stands in for `torch.cuda`.
Each stream is a queue. Work runs as soon as nothing holds it back, so only a delay makes a stream fall behind the
host. Time is simulated: it passes when the host waits or calls `sleep`.
"""

import contextlib
import functools
import gc
import itertools
import sys
import time
import warnings
from collections import deque

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from kernelgate.engine.device import devices
from kernelgate.engine.memory import regions

aten = torch.ops.aten
READ_ON_THE_HOST = (aten._local_scalar_dense, aten.equal, aten.nonzero)
NO_WORK = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.set_, aten.lift_fresh)


class Machine:
    now = 0.0
    streams = []  # noqa: RUF012
    mode = None


class Queue:
    """Each step is a function that gives False if it cannot run yet."""

    def __init__(self):
        self.steps = deque()
        self.busy_until = 0.0
        self.graph = None  # that is capturing this stream
        Machine.streams.append(self)

    def push(self, step):
        self.steps.append(step)
        run_what_can()

    @property
    def idle(self):
        return not self.steps and self.busy_until <= Machine.now

    def wait_event(self, event):
        if event.graph:
            self.graph = event.graph
            self.graph.unjoined.discard(event.stream)
        elif self.graph:
            raise RuntimeError("a capturing stream depends on work outside the graph")
        else:
            self.push(event.query)

    def wait_stream(self, stream):
        event = Event()
        event.record(stream)
        self.wait_event(event)

    def synchronize(self):
        if self.graph:
            self.graph.is_spoilt = True
            raise RuntimeError("operation not permitted when stream is capturing")
        wait_until(lambda: self.idle)


class Event:
    reached, graph = True, None

    def record(self, stream=None):
        self.stream = stream or current_stream()
        self.graph = self.stream.graph
        if not self.graph:
            self.reached = False
            self.stream.push(lambda: setattr(self, "reached", True))

    def query(self):
        return self.reached

    def synchronize(self):
        wait_until(self.query)


class FAKEGraph:
    def __init__(self):
        self.steps = []
        self.unjoined = set()  # streams that have work which the capturing one does not wait for
        self.is_spoilt = False

    def pool(self):
        return None

    def capture_begin(self, pool=None):
        intercept()
        current_stream().graph = self

    def capture_end(self):
        for stream in Machine.streams:
            stream.graph = None
        if self.is_spoilt:
            raise RuntimeError("operation failed due to a previous error during capture")
        if self.unjoined - {current_stream()}:
            raise RuntimeError("capturing stream has unjoined work")
        if not self.steps:
            warnings.warn("The graph is empty.", stacklevel=1)

    def replay(self):
        for step in self.steps:
            current_stream().push(step)


class Deferring(TorchDispatchMode):
    """Puts each of torch's operators on the current stream."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        stream, kwargs = current_stream(), kwargs or {}
        if operator.overloadpacket in READ_ON_THE_HOST:
            stream.synchronize()
        if operator.is_view or operator.overloadpacket in NO_WORK or (stream.idle and not stream.graph):
            return operator(*args, **kwargs)
        if operator._schema.is_mutable:
            result = kwargs.get("out", args[0]) if operator._schema.returns else None

            def step():
                operator(*args, **kwargs)
        else:
            result = operator(*args, **kwargs)  # for its shape alone
            for tensor in tree_leaves(result):
                tensor.untyped_storage().fill_(0x55)

            def step():
                for tensor, values in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                    tensor.copy_(values)

        if stream.graph:
            stream.graph.steps.append(step)
            stream.graph.unjoined.add(stream)
        else:
            stream.push(step)
        return result


def intercept():
    """Until the next `synchronize`. While every stream is idle, work may as well run at once."""
    if not Machine.mode:
        Machine.mode = Deferring().__enter__()


def run_what_can():
    with _disable_current_modes(), torch._C._AutoDispatchBelowADInplaceOrView():  # autograd has seen these already
        moved = True
        while moved:
            moved = False
            for stream in Machine.streams:  # a step of each in turn, so that their work interleaves
                if stream.steps and stream.busy_until <= Machine.now and stream.steps[0]() is not False:
                    stream.steps.popleft()
                    moved = True


def wait_until(condition):
    while not condition():
        Machine.now = min(stream.busy_until for stream in Machine.streams if stream.busy_until > Machine.now)
        run_what_can()


def delay(seconds):
    intercept()
    stream = current_stream()
    stream.push(lambda: setattr(stream, "busy_until", Machine.now + seconds))


def late_writer(tensors):
    pairs = [(tensor, tensor.clone()) for tensor in tensors]

    def exchange():
        for tensor, old in pairs:
            tensor[:], old[:] = old.clone(), tensor.clone()

    def write_late():
        current_stream().push(exchange)
        current_stream().push(late := functools.partial(exchange))
        late.lets_the_next_start = True

    return write_late


def launch_early(work):
    """As a launch that does not wait for the one ahead of it, if that one permits."""
    steps = current_stream().steps
    if steps and getattr(steps[-1], "lets_the_next_start", False):
        steps.insert(-1, work)
    else:
        work()


def sleep(seconds):
    """Host work that takes this long."""
    time.sleep(seconds)
    Machine.now += seconds
    run_what_can()


DEFAULT, POOL = Queue(), itertools.cycle([Queue() for _ in range(32)])
Machine.current = DEFAULT


def Stream(priority=0):
    return Queue() if priority else next(POOL)


def default_stream():
    return DEFAULT


def current_stream():
    return Machine.current


def set_stream(stream):
    Machine.current = stream


@contextlib.contextmanager
def stream(other):
    before, Machine.current = Machine.current, other
    try:
        yield
    finally:
        Machine.current = before


def is_current_stream_capturing():
    return current_stream().graph is not None


def synchronize():
    for stream in Machine.streams:
        stream.synchronize()
    if Machine.mode:
        Machine.mode = Machine.mode.__exit__(None, None, None)


def memory_allocated():
    tensors = [item for item in gc.get_objects() if type(item) is torch.Tensor]
    return sum({tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}.values())


def install(kind="fake", module=None):
    """Give the engine a device of this type, whose tensors are the CPU's."""
    device = devices.Device(kind, module or sys.modules[__name__], torch.device("cpu"))
    device.delay, device.can_launch_early, device.late_writer = delay, True, late_writer
    regions.backend_on = lambda device: None  # the C library would not wait its turn on a stream
    real = {name: getattr(devices, name) for name in ("device_of", "is_present", "identity")}
    for name, answer in (("device_of", device), ("is_present", True), ("identity", kind)):
        setattr(devices, name, lambda asked, name=name, answer=answer: answer if asked == kind else real[name](asked))
    return device


install()
