"""A small suite to start from. The files end in .in, so that pytest does not collect them here."""

from pathlib import Path

from kernelgate.model.errors import UsageError
from kernelgate.schemas import MODELS, schema

_FILES = {
    "tests/test_one_line.py": "test_one_line.py.in",
    "conftest.py": "conftest.py.in",
    "conformance/test_specs.py": "test_specs.py.in",
    "conformance/release.yaml": "release.yaml.in",
    "specs/scale_add.yaml": "spec.yaml.in",
    "oracles/scale_add.py": "oracle.py.in",
    "kernels/scale_add.py": "kernel.py.in",
    ".github/workflows/kernelgate.yml": "workflow.yml.in",
}


def write(folder: Path) -> list[Path]:
    """Write the suite, or nothing at all if any of its files is there already."""
    texts = {folder / name: Path(__file__).with_name(source).read_text("utf-8") for name, source in _FILES.items()}
    texts |= {folder / "schemas" / f"{kind}.json": schema(kind) for kind in MODELS}
    taken = [path for path in texts if path.exists() or path.is_symlink()]
    if taken := taken or [parent for path in texts for parent in path.parents if parent.is_file()][:1]:
        raise UsageError(f"nothing was written, because these exist: {', '.join(map(str, taken))}")
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    return list(texts)
