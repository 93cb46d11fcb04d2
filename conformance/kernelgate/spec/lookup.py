"""From a name that a user gives to the files that it stands for."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelgate.model.errors import UsageError, shown, suggestion

SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = (_PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]) / "specs"
ADAPTERS = BUNDLED.with_name("adapters")

# Release 0.1.0 took these names for its own specs, even beside a user's NAME.yaml. Any later name yields to that file.
_RESERVED = frozenset(
    {
        "affine_quantize",
        "dcnv4",
        "dcnv4_int8",
        "dcnv4_strip",
        "normalize_patchify",
        "nvfp4_quantize",
        "rope",
        "w4a4_matmul",
    }
)


@functools.cache
def bundled() -> dict[str, Path]:
    """The specs and adapters that come with kernelgate, by name."""
    return {file.stem: file for file in sorted([*BUNDLED.glob("*.yaml"), *ADAPTERS.glob("*/*.yaml")])}


def find(name: str, folder: Path) -> list[Path]:
    """The spec files that a file's path, a folder's path, a bundled name or a vendor's name stands for."""
    path = folder / name
    if path.is_file():
        return [path.resolve()]
    try:
        below = files_below(path, SUFFIXES, is_hidden=lambda name: name[0] in "._") if path.is_dir() else ()
        found = list(dict.fromkeys(file.resolve() for file in below))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    if found or name in bundled():
        return found or [_users_own(name, folder) or bundled()[name]]
    if adapters := [file for file in bundled().values() if file.parent == ADAPTERS / name]:
        return adapters
    if path.is_dir():
        raise UsageError(f"the folder {name} holds no .yaml file")
    raise UsageError(f"'{name}' is no file, folder or bundled spec{suggestion(name, bundled())}")


def find_parent(name: str, child: Path) -> Path:
    """The one spec that `extends` names. A user's rms_norm.yaml may extend the bundled `rms_norm`."""
    folder = child.parent
    if name in bundled() and not (folder / name).is_file():
        own = _users_own(name, folder)
        return own if own and own != child.resolve() else bundled()[name]
    if (folder / name).is_dir() or len(found := find(name, folder)) > 1:
        raise UsageError(f"'{name}' is a folder; name one spec")
    return found[0]


def _users_own(name: str, folder: Path) -> Path | None:
    files = [] if name in _RESERVED else [folder / f"{name}{suffix}" for suffix in SUFFIXES]
    return next((file.resolve() for file in files if file.is_file()), None)


def shortest_name(path: Path, folder: Path) -> str:
    """What `find` takes for this file."""
    return path.stem if bundled().get(path.stem) == path and find(path.stem, folder) == [path] else shown(path)


def adapters_of(name: str) -> list[str]:
    """The bundled adapters for a bundled spec."""
    return [stem for stem, file in bundled().items() if stem == f"{file.parent.name}_{name}"]


def files_below(
    folder: Path, suffixes: tuple[str, ...], is_hidden: Callable[[str], bool] = lambda _: False
) -> Iterator[Path]:
    """In order, whatever the case of a suffix, and through symbolic links.

    Raises OSError for a folder that cannot be read, and for a link that leads nowhere and may have been wanted.
    """
    return _walk(folder, suffixes, is_hidden, set())


def _walk(folder: Path, suffixes: tuple[str, ...], is_hidden: Callable[[str], bool], seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # a link back up the tree
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, suffixes, is_hidden, seen)
        elif path.suffix.lower() in suffixes:
            yield path
        elif not path.suffix[1:].isalpha() and not path.exists():  # `cuda12.4` may be a folder, but not `notes.txt`
            raise FileNotFoundError(2, "it is a broken symbolic link", str(path))
