"""What surrounds each call of the code under test. A case makes dozens, so this is prepared once and kept lean."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from kernelgate.engine.device.devices import Device
from kernelgate.engine.overrides import switching
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_kernel
from kernelgate.spec.plans import Function
from kernelgate.toolchains.state import Emulation


class Call:
    def __init__(self, device: Device, own_settings: settings.Values) -> None:
        """`own_settings` are those that the kernel's module made as it was imported."""
        self.device, self.settings = device, settings.Applied(own_settings)

    def run(
        self,
        code: Callable[[], Any],
        reference: Function,
        blame: blaming_kernel,
        emulation: Emulation,
        around: Iterable[AbstractContextManager[object]] = (),
    ) -> tuple[Any, list[str]]:
        """With its own settings and overrides. Gives its result, and in words the settings that it left changed.

        Those are undone. Entering what is `around` it is the engine's work. Leaving is not, since a capture ends badly
        if the kernel misused it.
        """
        device = self.device
        with emulation, self.settings as changed, switching.running(reference), ExitStack() as entered:
            for context in around:
                entered.enter_context(context)
            stream = device.current_stream() if device.has_streams else None
            with blame, entered.pop_all():
                try:
                    result = code()
                    has_moved = stream is not None and device.current_stream() != stream
                finally:
                    if stream is not None:
                        device.module.set_stream(stream)
                if emulation.fault:
                    raise RuntimeError(emulation.fault)
        changes = settings.described(changed, self.settings.inside) if changed else []
        return result, ["the current stream, or its device", *changes] if has_moved else changes
