"""In the recorded program: put a watcher in the way of each kernel, or count the calls that could be recorded."""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch

from kernelgate.record import compiled, journal
from kernelgate.record.recorder import Recorder
from kernelgate.tensors import torch_private

Settings = Mapping[str, Any]
_TORCHS_OPERATORS = ("aten::", "prim::", "prims::", "profiler::", "inductor::", "c10d::", "_c10d", "kernelgate::")
_operators: dict[str, Callable[..., Any]] = {}  # what runs in the place of each, by names such as `mylib::norm`


def watch(settings: Settings, label: str, namespace: dict[str, Any], name: str) -> None:
    """`namespace` is that of the kernel's module, which has just defined it."""
    if namespace is vars(torch) and name.startswith("ops."):  # it may not be registered yet
        return _watch_operator(settings, label, "::".join(name.split(".")[1:3]), namespace)
    *path, last = name.split(".")
    try:
        owner = functools.reduce(getattr, path[1:], namespace[path[0]]) if path else None
        target = getattr(owner, last) if path else namespace[last]
    except (KeyError, AttributeError):
        return journal.count(settings["notes"], label, f"its module has no `{name}`")
    function = getattr(target, "__self__", target)
    if torch_private.is_operator(target):
        return _watch_operator(settings, label, torch_private.operator_name(target), namespace)
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        suffix = ".apply" if function is target else ""
        return _watch_forward(
            function, _recorder(settings, label, function.forward, namespace, suffix, _skipped(function))
        )
    suffix = ""
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        owner, last, target, suffix = target, "forward", target.forward, ".forward"
    if isinstance(target, type | torch.nn.Module) or hasattr(target, "__getitem__") or not callable(target):
        cause = f"it is a {type(target).__name__}; name a function that calls it, or a module's class"
        return journal.count(settings["notes"], label, cause)
    watcher = _watcher(target, _recorder(settings, label, target, namespace, suffix))
    if isinstance(owner, type):
        is_a_method = inspect.isfunction(inspect.getattr_static(owner, last))
        return setattr(owner, last, watcher if is_a_method else staticmethod(watcher))
    if owner is not None:
        setattr(owner, last, watcher)
    return _replace_everywhere(target, watcher, namespace)


def _replace_everywhere(old: object, new: object, namespace: dict[str, Any]) -> None:
    """A package may have imported it by name already, and its own module may have put it in a table."""
    modules = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    for table in (namespace, *(item for item in list(namespace.values()) if type(item) is dict), *modules):
        table.update({key: new for key, item in list(table.items()) if item is old})


def _recorder(
    settings: Settings, label: str, function: Any, namespace: Mapping[str, Any], suffix: str = "", skipped: int = 0
) -> Recorder:
    """`suffix` leads from what was named to what a spec calls. The `skipped` first parameters are not the caller's."""
    parameters: list[inspect.Parameter] = []
    with suppress(TypeError, ValueError):
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
    about = {
        "suffix": suffix,
        "file": namespace.get("__file__") and os.path.realpath(namespace["__file__"]),
        "defaults": {p.name: p.default for p in parameters if _is_plain(p.default)},
        "is_interpreted": os.environ.get("TRITON_INTERPRET") == "1",
    }
    journal.count(settings["notes"], label, journal.WATCHED)
    return Recorder(settings, label, [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD], about)


def _is_plain(default: Any) -> bool:
    items = default if type(default) in (tuple, list) else [default]
    return all(type(item) in (int, float, bool, str, type(None)) for item in items)


def _watcher(function: Callable[..., Any], recorder: Recorder, skipped: int = 0, is_forward: bool = False) -> Any:
    number, inside = len(compiled.recorders), threading.local()
    compiled.recorders.append(recorder)

    @functools.wraps(function)
    def watcher(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            if torch.compiler.is_dynamo_compiling() and not torch_private.is_exporting():
                compiled.note(number, args[skipped:], kwargs, is_forward or torch.is_grad_enabled())
            return function(*args, **kwargs)
        if getattr(inside, "is_running", False):  # as when it splits its work, and calls itself
            return function(*args, **kwargs)
        # Inside `forward`, grad mode is off whatever it was in the caller.
        has_gradients = (not skipped or bool(args[0].next_functions)) if is_forward else torch.is_grad_enabled()
        file = recorder.before(args[skipped:], kwargs, has_gradients)
        inside.is_running = True
        try:
            result = function(*args, **kwargs)
        except Exception:
            if file:
                recorder.after(file, None, has_raised=True)
            raise
        finally:
            inside.is_running = False
        if file:
            recorder.after(file, result, has_raised=False)
        return result

    return watcher


def _skipped(function: Any) -> int:
    """Its `forward` takes a context, unless it has a `setup_context`."""
    return int(function.setup_context is torch.autograd.Function.setup_context)


def _watch_forward(function: Any, recorder: Recorder) -> None:
    """And not `apply`, which a module may have given another name already, and which Dynamo never calls."""
    function.forward = staticmethod(_watcher(function.forward, recorder, _skipped(function), is_forward=True))


def _watch_operator(settings: Settings, label: str, name: str, namespace: Mapping[str, Any]) -> None:
    recorder = _recorder(settings, label, None, namespace)

    def run(operator: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not recorder.names:
            recorder.names = [each.name for each in torch_private.operator_arguments(operator) or ()]
            recorder.about |= _registering_module(name) if namespace is vars(torch) else {}
        return watcher(call, *args, **kwargs)

    watcher = _watcher(lambda call, /, *args, **kwargs: call(*args, **kwargs), recorder, skipped=1)
    if not _operators:
        torch_private.intercept_operators(_operators.get)
    _operators[name] = run


def _registering_module(name: str) -> dict[str, Any]:
    """The one that a spec must import to have this operator, if it was defined in Python."""
    for file in torch_private.files_that_register(name):
        for key, module in list(sys.modules.items()):
            if type(module) is ModuleType and vars(module).get("__file__") == file:
                return {"registered_in": key, "file": os.path.realpath(file)}
    return {}


def count_all(settings: Settings, module: str) -> None:
    """Once this module has been imported."""

    def count(kind: str, name: str) -> None:
        with suppress(OSError):
            journal.count(settings["notes"], kind, name)

    torch_private.never_compile(count.__code__)
    if module == "torch":
        _count_operators(count)
        _count_autograd_functions(count)
    else:
        _count_launches(
            count, getattr(sys.modules[module], "JITFunction" if "jit" in module else "InterpretedFunction")
        )


def _count_operators(count: Callable[[str, str], None]) -> None:
    def run(operator: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not torch.compiler.is_compiling():
            count("custom operators", "torch.ops." + torch_private.operator_name(operator).replace("::", "."))
        return call(*args, **kwargs)

    torch_private.intercept_operators(lambda name: None if name.startswith(_TORCHS_OPERATORS) else run)


def _count_autograd_functions(count: Callable[[str, str], None]) -> None:
    def on_new_class(function: Any, /, **_: Any) -> None:
        if function.__module__.startswith("torch.") or not isinstance(vars(function).get("forward"), staticmethod):
            return
        forward, name = function.forward, _spelt(vars(sys.modules.get(function.__module__, sys)), function.__qualname__)

        @functools.wraps(forward)
        def counting(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                count("autograd functions", name)
            return forward(*args, **kwargs)

        function.forward = staticmethod(counting)

    torch.autograd.Function.__init_subclass__ = classmethod(on_new_class)  # type: ignore[assignment, method-assign]


def _count_launches(count: Callable[[str, str], None], kind: Any) -> None:
    launch = kind.run

    @functools.wraps(launch)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("triton."):
            frame = frame.f_back
        count("Triton launches", f"{_spelt(frame.f_globals, frame.f_code.co_qualname)} launches {self.fn.__name__}")
        return launch(self, *args, **kwargs)

    kind.run = run


def _spelt(namespace: Mapping[str, Any], name: str) -> str:
    """As --kernel takes it."""
    is_a_script = namespace.get("__name__") in ("__main__", "__mp_main__") and "__file__" in namespace
    return f"{os.path.relpath(namespace['__file__']) if is_a_script else namespace.get('__name__')}:{name}"
