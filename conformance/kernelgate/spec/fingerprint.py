"""A hash of what defines a case, by which a report made from an older spec can be told."""

import ast
import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Function, Plan, TensorPlan


def fingerprint(plan: Plan) -> str:
    """Covers the values, tensors, rules and the oracle's source. Of the kernel, only its name counts."""
    parts = [plan.data_key, plan.values, plan.inputs, plan.outputs, plan.derived, plan.oracle]
    kernel = plan.call.function
    call = [
        getattr(kernel.module, "name", kernel.module),
        kernel.name,
        plan.call.args,
        plan.call.kwargs,
        plan.device,
        plan.deterministic,
        plan.rejections,
    ]
    text = json.dumps([parts, call, sorted(plan.skip_checks)], default=_describe, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe(value: Any) -> Any:
    if isinstance(value, TensorPlan):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare)
        return {name: item for name, item in items if item is not None}
    if isinstance(value, Function):
        return [_sources(value.module) if isinstance(value.module, Path) else value.module, value.name]
    return value.text if isinstance(value, Expression) else repr(value)


@functools.cache
def _sources(path: Path) -> str:
    """A hash of a file and of the files that it imports relatively."""
    digest = hashlib.sha256()
    files = [path]
    for file in files:
        source = file.read_bytes().replace(b"\r\n", b"\n")
        digest.update(source)
        files += [other for other in dict.fromkeys(_relative_imports(file, source)) if other not in files]
    return digest.hexdigest()


def _relative_imports(file: Path, source: bytes) -> list[Path]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []  # running the case reports it
    stems = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(file.parents):
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            stems += [base] * bool(node.module) + [base / alias.name for alias in node.names]
    return [path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py") if path.is_file()]
