"""List the files below a folder, leaving none out by accident."""

from collections.abc import Callable, Iterator
from pathlib import Path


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
