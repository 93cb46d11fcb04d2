"""In the recorded program: tell a new call from one that was seen before, find its layer, and store it."""

import hashlib
import json
import os
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.capture import stored
from kernelgate.record import journal
from kernelgate.tensors import arrays, torch_private
from kernelgate.tensors.trees import leaves_of_result

_SCALARS = {int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size}
_OF_A_MODULE = ("forward", torch_private.MODULE_CALL)  # a patched `forward` may have any name
_NEAR = 12  # frames, within which a call belongs to a module
_NOT_THE_PROGRAMS = (str(Path(__file__).parent) + os.sep, str(Path(torch.__file__).parent) + os.sep)
_layers: dict[int, str] = {}  # the names of living modules, by their ids
_serials: dict[int, int] = {}  # likewise
_storing = threading.RLock()


class Recorder:
    """Of one kernel. A call that was seen before costs some microseconds, and never waits for the device."""

    def __init__(self, settings: Mapping[str, Any], label: str, names: list[str], about: dict[str, Any]) -> None:
        self.settings, self.label, self.names, self.about = settings, label, names, about
        self.folder = Path(settings["calls"])
        self.known = set(json.loads((Path(settings["notes"]) / journal.KNOWN).read_bytes()))
        self.seen: dict[Hashable, str] = {}  # each with the reason, if it could not be stored
        self.alike: Counter[str] = Counter()
        self.stored = 0

    def leave_out(self, reason: str) -> None:
        with suppress(OSError):  # a process may outlive the command
            journal.count(self.settings["notes"], self.label, reason)

    def before(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], has_gradients: bool, layer: str | None = None
    ) -> Path | None:
        """Gives the call's file, if it is new. Nothing that goes wrong here reaches the program."""
        try:
            caller = _caller()
            layer = layer or _layer_of(args[0] if args and isinstance(args[0], nn.Module) else None, sys._getframe(2))
            addresses: list[int] = []
            form = _key(args, addresses), _key(kwargs, addresses) if kwargs else None
            key = form, tuple(map(addresses.index, addresses)), has_gradients, layer, caller.f_lineno
            if (reason := self.seen.get(key)) is None:
                place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
                return self._store_once(key, layer or place, args, kwargs, has_gradients)
        except stored.CannotStore as error:
            reason = str(error)
        except Exception as error:
            reason = f"storing it raised {type(error).__name__}: {error}".partition("\n")[0]
        if reason:
            self.leave_out(reason)
        return None

    def after(self, file: Path, result: Any, has_raised: bool) -> None:
        """A test may give a kernel invalid input on purpose."""
        with suppress(OSError):
            if has_raised:
                self.leave_out("it raised an exception")
                file.unlink()
                self.stored -= 1
            else:
                call = json.loads(file.read_bytes())
                returned = [leaf for leaf in leaves_of_result(result).values() if leaf is not None]
                call["about"]["gives_a_number"] = not getattr(returned[0], "ndim", 0) if returned else None
                call["about"]["gives"] = [str(getattr(leaf, "dtype", "")) for leaf in returned]
                journal.put(file, call)

    def _store_once(self, key: Hashable, layer: str, *call: Any) -> Path | None:
        if self.stored >= self.settings["most_calls"]:
            raise stored.CannotStore(f"--max-calls is {self.settings['most_calls']}")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise stored.CannotStore("it came in a graph's capture, and in no warm-up before that")
        with _storing, torch_private.outside_modes(), torch.no_grad():
            try:
                file = self._store(layer, *call)
            except stored.CannotStore as error:
                self.seen[key] = str(error)
                raise
            self.seen[key] = ""
            return file

    def _store(self, layer: str, args: tuple[Any, ...], kwargs: dict[str, Any], has_gradients: bool) -> Path | None:
        writer = stored.Writer()
        named = dict(zip(stored.names_for(args, kwargs, self.names), args, strict=True)) | kwargs
        arguments = {name: writer.describe(value) for name, value in named.items()}
        forms = writer.forms(has_gradients)
        call = {"kernel": self.label, "layer": layer, "arguments": arguments, "positional": len(args), "tensors": forms}
        # Calls that differ only in their weights, or in their line, are told apart by their order.
        self.alike[text := json.dumps(call)] += 1
        identity = hashlib.sha256(f"{text} {self.alike[text]}".encode()).hexdigest()[:16]
        if identity in self.known:
            self.leave_out(journal.KNOWN)
        if identity in self.known or (file := self.folder / journal.NEW / f"{identity}.json").exists():
            return None
        call |= {"version": stored.VERSION, "identity": identity, "time": time.time_ns(), "arrays": writer.library}
        # No tensor gets over a quarter of the room that is left, so later calls have some too.
        room = self.settings["most_bytes"] - sum(each.stat().st_size for each in self._files_of_bytes())
        for tensor, form in zip(writer.tensors, forms, strict=True):
            form["values"], added, form["is_whole"] = stored.store(tensor, self.folder, room // 4)
            room -= added
        journal.put(file, call | {"about": self.about})
        self.stored += 1
        return file

    def _files_of_bytes(self) -> Iterator[os.DirEntry[str]]:
        return (each for each in os.scandir(self.folder / stored.BYTES) if "." not in each.name)  # others are drafts


def _key(value: Any, addresses: list[int], depth: int = 4) -> Any:
    """All of a value but its tensors' contents. A weight counts by its identity too."""
    kind: Any = type(value)
    if kind is Tensor or kind is nn.Parameter:
        try:
            addresses.append(value.data_ptr())
            form = value.shape, value.stride(), value.storage_offset(), value.dtype, value.requires_grad, value.is_cpu
        except RuntimeError:  # it has no plain memory
            return kind
        return form if kind is Tensor else (form, id(value))
    if kind in _SCALARS:
        return kind, value
    if not depth:
        return kind
    if isinstance(value, tuple | list):
        return tuple([_key(item, addresses, depth - 1) for item in value])
    if isinstance(value, dict):
        return tuple([(key, _key(item, addresses, depth - 1)) for key, item in value.items()])
    if isinstance(value, nn.Module):
        return value.training, _serial(value)
    if arrays.library_of(value):
        return value.shape, getattr(value, "strides", None), value.dtype
    return kind, _key(getattr(value, "__dict__", None) or getattr(value, "real", None), addresses, depth - 1)


def _serial(module: nn.Module) -> int:
    """A test suite makes many modules of one name, and a new one may get the id of one that is gone."""
    if id(module) not in _serials:
        _serials[id(module)] = time.monotonic_ns()
        weakref.finalize(module, _serials.pop, id(module), None)
    return _serials[id(module)]


def _caller() -> FrameType:
    """The nearest frame of the program's own."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_PROGRAMS):
        frame = frame.f_back
    return frame


def _modules_around(frame: FrameType | None, most: float = float("inf")) -> Iterator[nn.Module]:
    """Those whose `forward` is running, from the inside out."""
    while frame and (most := most - 1):
        if frame.f_code.co_name in _OF_A_MODULE and isinstance(module := frame.f_locals.get("self"), nn.Module):
            yield module
        frame = frame.f_back


def _layer_of(module: nn.Module | None, caller: FrameType) -> str | None:
    """Of a module that is an argument, or else of the one that makes the call."""
    module = next(_modules_around(caller, _NEAR), None) if module is None else module
    return None if module is None else _layers.get(id(module)) or _name(module, caller)


def _name(module: nn.Module, caller: FrameType) -> str:
    """In the outermost module that holds it, such as `model.layers.3.mlp`. Its other modules are named too."""
    for root in [*reversed(list(_modules_around(caller))), module]:
        if any(each is module for each in root.modules()):
            for name, each in root.named_modules():
                if id(each) not in _layers:
                    _layers[id(each)] = name.replace("_orig_mod.", "") or type(each).__name__
                    weakref.finalize(each, _layers.pop, id(each), None)
            break
    return _layers[id(module)]


for _method in (Recorder.before, Recorder.after):
    torch_private.never_compile(_method.__code__)
