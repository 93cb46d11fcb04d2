"""A Triton driver with no GPU. Kernels are really compiled for an H100, and their launches are interpreted.

The variable BUILDS names a file, which gets a word for each build: whether a fork, a thread or a launch compiled it.
With CRASH set, a compiler crashes unless it is the one that a launch waits for.
With DEVICE=cuda, the real driver stays.
"""

import os
import threading
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource
from triton.runtime.interpreter import InterpretedFunction

_MOST_THREADS, _OWNER = 1024, os.getpid()


def _launcher(source, metadata):
    def launch(*arguments):
        InterpretedFunction(source.fn.fn).run(*arguments[9:], grid=arguments[:3], warmup=False)

    return launch


def _noted(source, *args, usual=ASTSource.make_ir):
    is_ahead = os.getpid() != _OWNER or threading.current_thread() is not threading.main_thread()
    if is_ahead and os.environ.get("CRASH"):
        os.abort()
    with open(os.environ.get("BUILDS", os.devnull), "a") as file:  # noqa: PTH123
        print("fork" if os.getpid() != _OWNER else "thread" if is_ahead else "launch", file=file)
    return usual(source, *args)


ASTSource.make_ir = _noted
_STUB = SimpleNamespace(
    get_current_device=lambda: 0,
    set_current_device=lambda _: None,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_benchmarker=lambda: lambda call, quantiles: [call() or 1.0] * 3,
    launcher_cls=_launcher,
    utils=SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 232448},
        load_binary=lambda *_: (1, 1, 0, 0, _MOST_THREADS),
        unload_module=lambda _: None,
    ),
)
if os.environ.get("DEVICE") != "cuda":
    triton.runtime.driver.set_active(_STUB)
