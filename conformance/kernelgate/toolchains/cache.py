"""Build products, kept on disk by a hash of all that went into them."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

_HEADERS = (".h", ".cuh", ".hpp")


def sources(path: Path) -> list[bytes]:
    """A source file and the headers that it can include: those in its folder and below."""
    headers = sorted(file for file in path.parent.rglob("*") if file.suffix in _HEADERS and file.is_file())
    return [file.read_bytes() for file in (path, *headers)]


def cached(key: Iterable[str | bytes], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file that `build` writes. It appears whole or not at all, so parallel builds are safe."""
    digest = hashlib.sha256(repr(list(key)).encode()).hexdigest()[:32]
    target = _folder() / f"{digest}{suffix}"
    if not target.is_file():
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            build(product := Path(work, target.name))
            product.replace(target)
    return target


def _folder() -> Path:
    try:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelgate")
        folder = Path(os.environ.get("KERNELGATE_CACHE") or default)
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError):  # containers often have no home, or a read-only one
        pass
    return Path(_temporary().name)


@functools.cache
def _temporary() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="kernelgate-")
