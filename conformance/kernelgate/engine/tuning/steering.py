"""Take over Triton's launches while the code under test runs, and only then. This never imports Triton."""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from kernelgate.engine.outcomes import NotRun
from kernelgate.engine.tuning import compiling
from kernelgate.engine.tuning.choices import Tuning, Way
from kernelgate.engine.tuning.patches import knobs, on_import, replaced
from kernelgate.engine.tuning.triton_tuners import MODULE, Tuners, chain
from kernelgate.tensors import torch_private
from kernelgate.toolchains import triton_builds, triton_floats
from kernelgate.toolchains.state import Emulation

_MOST_REPEATS = 4  # of one kernel in a dry call

Run = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]  # a kernel, its `run`, the arguments


class Steering:
    """For one call. It holds in every thread, since autograd runs a GPU's backward pass in one of its own."""

    def __init__(self, tuning: Tuning, function: object, emulation: Emulation) -> None:
        self.tuning, self.function, self.emulation = tuning, function, emulation
        self._undoing, self._is_over = ExitStack(), False
        self._dry_launches: Counter[object] = Counter()

    def __enter__(self) -> None:
        if MODULE in sys.modules:
            self._take_over()
        else:
            self._undoing.enter_context(on_import(MODULE, self._take_over))

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._undoing.close()

    def _take_over(self) -> None:
        interface, compilation = sys.modules[MODULE].KernelInterface, knobs("compilation")
        self._tuners = Tuners(self.tuning, self._undoing)
        self._undoing.callback(self._tuners.note_warm_ups, self.function)
        for kind in _descendants(interface):
            self._take_over_class(kind)

        def adopt(kind: Any, /, **keywords: Any) -> None:
            """A class that the call itself imports."""
            super(interface, kind).__init_subclass__(**keywords)
            if not self._is_over:
                self._take_over_class(kind)

        self._undoing.enter_context(replaced(interface, "__init_subclass__", classmethod(adopt)))
        if not getattr(compilation, "listener", None):
            self._undoing.enter_context(replaced(compilation, "listener", self._note_build))

    def _take_over_class(self, kind: type) -> None:
        if not inspect.isfunction(usual := vars(kind).get("run")) or not (ours := self._replacement(kind, usual)):
            return

        def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or self._is_over:  # Dynamo is to trace none of this
                return usual(kernel, *args, **kwargs)
            return ours(kernel, usual, args, kwargs)

        torch_private.never_compile(run.__code__)
        self._undoing.enter_context(replaced(kind, "run", run))

    def _replacement(self, kind: type, usual: Callable[..., Any]) -> Run | None:
        """A subclass that ends in Triton's `run`, as fla's does, keeps its own. One that rewrites it does not."""
        names = inspect.unwrap(usual).__code__.co_names
        if issubclass(kind, tuner := sys.modules[MODULE].Autotuner):
            return None if kind is not tuner and {"super", "Autotuner"}.intersection(names) else self._tuners.run
        if kind.__name__ == "InterpretedFunction":
            return self._interpret
        if kind.__name__ == "JITFunction":
            return self._find_builds if self.tuning.way is Way.DRY else None
        return self._without_its_cache if "kernel_cache" in names and self.tuning.way is not Way.OWN else None

    def _interpret(self, kernel: Any, usual: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.tuning.may_interpret:
            raise NotRun("it is too large for Triton's interpreter")
        given, keywords = triton_floats.as_compiled(kernel, args, kwargs)
        result = usual(kernel, *given, **keywords)
        if not kwargs.get("warmup"):
            self.emulation.launched.add(triton_builds.name_when_interpreted(kernel, args, kwargs))
        return result

    def _find_builds(
        self, kernel: Any, usual: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._dry_launches[kernel] += 1
        if self._dry_launches[kernel] > self._tuners.dry_launches + _MOST_REPEATS:
            raise SystemExit("some other tuner may be timing these launches, and would keep what it found")
        self.tuning.builds += compiling.missing_builds(functools.partial(usual, kernel), args, kwargs)

    def _without_its_cache(
        self, kernel: Any, usual: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """FlagGems' `libentry` keeps the build that its tuner first chose, and from then on launches that itself."""
        own, tuner = vars(kernel).get("kernel_cache"), sys.modules[MODULE].Autotuner
        if not isinstance(own, dict | tuple | list) or not any(isinstance(each, tuner) for each in chain(kernel)):
            return usual(kernel, *args, **kwargs)
        empty: object = {} if isinstance(own, dict) else [{} for _ in own]  # one for each device
        with replaced(kernel, "kernel_cache", self.tuning.launch_caches.setdefault(kernel, empty)):
            return usual(kernel, *args, **kwargs)

    def _note_build(self, cache_hit: bool, **_: Any) -> None:
        if not cache_hit and not self.tuning.journal.verdict.builds:
            self.tuning.journal.update(builds=1)


def _descendants(kind: type) -> Iterator[type]:
    for child in list[type](kind.__subclasses__()):
        yield child
        yield from _descendants(child)
