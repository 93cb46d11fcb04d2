"""Notice when a compiled library that could register operators enters the process."""

import ctypes
import os
import sys
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import torch

_TORCH = str(Path(torch.__file__).parent) + os.sep
_SYMBOL = "aoti_torch_device_type_cpu"  # of libtorch_cpu, so it is found in every library that links to that


class _Link(ctypes.Structure):
    """The start of the dynamic linker's `link_map`."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("_", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


class Libraries:
    """Reading the dispatcher's whole table takes 40 ms, so this says when it is worth it."""

    def __init__(self) -> None:
        # Elsewhere than on Linux there is no such list, and any process may have an extension.
        self._last = _Link.from_address(ctypes.CDLL(None)._handle) if sys.platform == "linux" else _Link()
        self._has_extension = sys.platform != "linux"
        self._occasions: set[Hashable] = set()

    def may_have_registered(self, occasion: Hashable) -> bool:
        """Since the last time. An extension does so as it is loaded, or when some function first runs."""
        while self._last.next:
            self._last = _Link.from_address(self._last.next)
            with suppress(OSError):
                # This also keeps the library, and so its link, from being unloaded.
                library = ctypes.CDLL(path := os.fsdecode(self._last.name), os.RTLD_NOLOAD)
                if hasattr(library, _SYMBOL) and not os.path.normpath(path).startswith(_TORCH):
                    self._has_extension, self._occasions = True, set()
        if not self._has_extension or occasion in self._occasions:
            return False
        self._occasions.add(occasion)
        return True
