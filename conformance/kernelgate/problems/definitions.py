"""A definition names its axes and tensors, so it is nearly a spec. It lacks ranges, and valid data for its indices."""

import ast
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kernelgate.examples.writing import flow, rows, section
from kernelgate.model.errors import UsageError, counted
from kernelgate.problems import files, formats, solutions
from kernelgate.problems.files import Job
from kernelgate.problems.formats import Definition, Tensor, Workload
from kernelgate.spec.axes import Axes, as_yaml
from kernelgate.spec.vocabulary import PRECISIONS

_WORKLOAD = "workload"  # the axis that picks saved data: its line in the file, or 0 for none
_MOST = 2**26  # elements by which a workload may exceed the smallest, before it is `large`

# For an input whose name ends so: a function of conventions.py, and the patterns of the axes that it needs.
_POOL = "num_pages|pool_size|state_cache_size|max_seq_len"
_INTEGERS = {
    "last_page_len": ("counts(shape, {})", "page_size"),
    "seq_lens": ("counts(shape, {} * {})", "max_num_pages", "page_size"),
    "top_k": ("counts(shape, 50)",),
    "topk_ids": ("indices(shape, {})", "num_(local_)?experts"),
    "sparse_indices": ("indices(shape, {} * {}, padded=True)", _POOL, "page_size"),
    "indices|positions|block_table": ("indices(shape, {})", _POOL),
}
_FLOATS = {"probs": ("probabilities(shape)",), "top_p": ("fractions(shape)",)}
# Sizes where no workload gives any: fewer sequences than queries, than keys, than room for them.
_SIZES = {"batch_size|num_seqs": 3, "len_indptr": 4, "seq_len": 5, "total_q|total_seq_len": 19}
_SIZES |= {"total_kv|num_kv_indices": 37, "num_pages|max_seq_len": 53, "pool_size|state_cache_size": 7}
_OTHER_SIZES = (5, 24, 17, 8, 12)


def write(job: Job) -> Iterator[str]:
    """Runs none of its code. Gives remarks."""
    translation = _Translation(job, formats.parse(Definition, job.problem.read_bytes(), job.problem))
    if not re.search(r"^(def run\(|run =)", translation.definition.reference, re.MULTILINE):
        raise UsageError("its reference has no function `run`")
    folder = job.folder / job.name
    files.write(
        {
            folder / "reference.py": translation.definition.reference.splitlines(),
            folder / "conventions.py": Path(__file__).with_name("conventions.py.in").read_text("utf-8").splitlines(),
            folder / "glue.py": list(translation.glue()),
            job.spec: translation.spec(),
        }
    )
    if not translation.workloads:
        yield "it has no workloads, so its sizes and scalars are made up"
    elif translation.missing:
        yield f"{counted(len(translation.missing), 'file')} of saved data not found, so that data is made up"
    if translation.large:
        yield f"{counted(len(translation.large), 'workload')} of {len(translation.workloads)} run only with --large"


class _Translation:
    def __init__(self, job: Job, definition: Definition) -> None:
        self.job, self.definition = job, definition
        self.workloads = _workloads(job.problem)
        self.tensors = {name: each for name, each in definition.inputs.items() if each.shape is not None}
        self.outputs = {
            f"{name}_out" if name in definition.inputs else name: t for name, t in definition.outputs.items()
        }
        self.is_sampler = "multinomial(" in definition.reference and len(self.outputs) == 1
        kinds = [(name, each.type) for workload in self.workloads for name, each in workload.inputs.items()]
        self.custom = [name for name in definition.inputs if (name, "custom") in kinds]
        if definition.custom_inputs_entrypoint and not self.workloads:
            self.custom = list(self.tensors)
        if self.custom and not definition.custom_inputs_entrypoint:
            raise UsageError(f"a workload calls {self.custom[0]} custom, but there is no custom_inputs_entrypoint")
        self.scalars = [name for name in definition.inputs if name not in (*self.tensors, *self.custom)]
        self.missing: set[str] = set()
        self.saved = {name: found for name in self.tensors if (found := dict(self._saved(name)))}
        self.made = {name: code for name in self.tensors if name not in self.custom and (code := self._maker(name))}
        self.written = _written_by(definition.reference) & self.tensors.keys()
        self.derived = self._derived()
        self.free = [name for name, axis in definition.axes.items() if axis.type == "var" and name not in self.derived]
        cases = [self._case(number, workload) for number, workload in enumerate(self.workloads, 1)]
        self.cases = sorted(cases, key=self._elements) or [self._case(0, Workload(axes=self._made_up_sizes()))]
        self.large = [case for case in self.cases if self._is_large(case)]

    def _derived(self) -> dict[str, str]:
        """The axes that follow from others. Some definitions leave it unsaid that offsets outnumber their sequences."""
        axes = self.definition.axes
        found = {name: str(axis.value) for name, axis in axes.items() if axis.type == "const"}
        unsaid = ["len_indptr == batch_size + 1"] if {"len_indptr", "batch_size"} <= axes.keys() else []
        for constraint in [*self._constraints(), *unsaid]:
            name, _, value = (part.strip() for part in constraint.partition("=="))
            if name in axes and axes[name].type == "var" and value:
                found.setdefault(name, value)
        return found | {name: _whole(str(axis.expression)) for name, axis in axes.items() if axis.type == "expr"}

    def _constraints(self) -> list[str]:
        """Those among axes alone."""
        every = self.definition.constraints or []
        return [each for each in every if set(re.findall(r"[^\W\d]\w*", each)) <= self.definition.axes.keys()]

    def _saved(self, name: str) -> Iterator[tuple[int, tuple[str, str]]]:
        """A path is relative to the root of the data set, which is some folder above the definition."""
        for number, workload in enumerate(self.workloads, 1):
            if (given := workload.inputs.get(name)) and given.type == "safetensors":
                paths = (folder / given.path for folder in self.job.problem.resolve().parents)
                if file := next(filter(_has_tensors, paths), None):
                    yield number, (os.path.relpath(file, (self.job.folder / self.job.name).resolve()), given.tensor_key)
                else:
                    self.missing.add(given.path)

    def _maker(self, name: str) -> str | None:
        """Code for an input that plain random numbers would not do for."""
        for constraint in self.definition.constraints or ():
            if found := re.fullmatch(rf"(\w+) == {name}\[-1\](\.item\(\))?", constraint):
                return f"offsets(shape, {found[1]})"
        is_integer = self.tensors[name].dtype.startswith("int")
        for pattern, (code, *needed) in (_INTEGERS if is_integer else _FLOATS).items():
            axes = [next((axis for axis in self.definition.axes if re.fullmatch(each, axis)), None) for each in needed]
            if re.fullmatch(rf"(\w+_)?({pattern})", name) and all(axes):
                return code.format(*axes)
        if not is_integer:
            return "normal(shape)" if name in self.saved else None
        if len(self.saved.get(name, ())) < max(len(self.workloads), 1) and self._is_index(name):
            raise UsageError(
                f"its input {name} holds integers of unknown meaning, and no workload has saved data for it"
            )
        return None

    def _is_index(self, name: str) -> bool:
        """Unless a workload says that any values will do."""
        return not any((given := each.inputs.get(name)) and given.type == "random" for each in self.workloads)

    def glue(self) -> Iterator[str]:
        inputs, axes = ", ".join(self.definition.inputs), [*self.definition.axes]
        yield '"""Joins the spec to the reference, and makes the inputs that are not plain random numbers."""\n'
        yield "from pathlib import Path\n\nimport torch\n\nfrom . import conventions, reference\n"
        yield f"\ndef oracle({inputs}):"
        yield (
            f"    return conventions.distribution_of(reference.run, {inputs})"
            if self.is_sampler
            else f"    return reference.run({inputs})"
        )
        if self.custom:
            names = ", ".join([*axes, *self.scalars])
            given = ", ".join(f"{name}={name}" for name in [*axes, *self.scalars])
            yield f"\n\ndef make_custom({names}, device):"
            yield f"    return reference.{self.definition.custom_inputs_entrypoint}(dict({given}), device)"
        for name in self.custom:
            yield f"\n\ndef make_{name}(_custom):\n    return _custom[{name!r}]"
        for name in self.saved | self.made:
            tensor = self.tensors[name]
            yield f"\n\ndef make_{name}({', '.join([*axes, *[_WORKLOAD] * (name in self.saved)])}):"
            if name in self.saved:
                yield from [
                    "    saved = {",
                    *(f"        {key}: {item}," for key, item in self.saved[name].items()),
                    "    }",
                ]
                yield f"    if {_WORKLOAD} in saved:\n        path, key = saved[{_WORKLOAD}]"
                yield "        return conventions.saved(Path(__file__).parent / path, key)"
            if name in self.made:
                yield f"    shape = {_shape(tensor)}\n    return conventions.{self.made[name]}.to(torch.{tensor.dtype})"

    def spec(self) -> list[str]:
        job, glue = self.job, self.job.folder / self.job.name / "glue.py"
        inputs = {"_custom": {"from": job.reference(glue, "make_custom")}} if self.custom else {}
        for name in (*self.tensors, *self.custom):
            inputs[name] = _keys(self.tensors[name]) if name in self.tensors else {}
            if name in (*self.custom, *self.saved, *self.made):
                inputs[name]["from"] = job.reference(glue, f"make_{name}")
            if name in self.written:  # it is no output of the definition's, so it is not judged
                inputs[name] |= {"scratch": "true"} | ({} if "from" in inputs[name] else {"fill": "normal"})
        rule = {"tolerance": "distribution"} if self.is_sampler else {}
        own = {name: solutions.implementation(job, name, self.definition, [*self.outputs]) for name in job.candidates}
        return [
            "version: 1",
            f"summary: {as_yaml(f'The definition {self.definition.name}')}",
            f"oracle: {job.reference(glue, 'oracle')}",
            *files.implementations(own),
            *section("params", (f"{name}: {value}" for name, value in self._params().items())),
            *self._domain(self.cases),
            *section("grids", self._grids(self.cases)),
            *section("inputs", (f"{name}: {flow(keys)}" for name, keys in inputs.items())),
            *section("outputs", (f"{name}: {flow(_keys(each) | rule)}" for name, each in self.outputs.items())),
        ]

    def _params(self) -> dict[str, str]:
        """Those that something uses, since a spec may have no others."""
        if self.custom or self.saved or self.made:  # their functions take every axis
            return self.derived
        used = {str(size) for tensor in (*self.tensors.values(), *self.outputs.values()) for size in tensor.shape or ()}
        used |= set(re.findall(r"\w+", " ".join([*self.derived.values(), *self._where()])))
        return {name: value for name, value in self.derived.items() if name in used}

    def _case(self, number: int, workload: Workload) -> Axes:
        if absent := [name for name in self.free if name not in workload.axes]:
            raise UsageError(f"workload {number} gives no value for the axis {absent[0]}")
        given = {name: each.value for name, each in workload.inputs.items() if each.type == "scalar"}
        scalars = {name: given.get(name, _made_up_scalar(name, self.definition.inputs[name])) for name in self.scalars}
        case = {name: workload.axes[name] for name in self.free} | scalars
        return {_WORKLOAD: number} | case if self.saved else case or {"_case": 1}

    def _made_up_sizes(self) -> dict[str, int]:
        sizes = {name: _OTHER_SIZES[index % len(_OTHER_SIZES)] for index, name in enumerate(self.free)}
        return sizes | {name: size for name in self.free for each, size in _SIZES.items() if re.fullmatch(each, name)}

    def _elements(self, case: Axes) -> int:
        """Roughly: an axis that is an expression counts as 1."""
        sizes = {name: axis.value or 1 for name, axis in self.definition.axes.items()} | case
        tensors = (*self.tensors.values(), *self.outputs.values())
        return sum(math.prod(sizes.get(str(size), 1) for size in tensor.shape or ()) for tensor in tensors)

    def _is_large(self, case: Axes) -> bool:
        return self._elements(case) > self._elements(self.cases[0]) + _MOST

    def _grids(self, cases: list[Axes]) -> Iterator[str]:
        def grid(name: str, some: list[Axes], *keys: str) -> list[str]:
            return section(name, [*keys, *section("axes", rows(some))]) if some else []

        small = [case for case in cases if case not in self.large]
        yield from grid("workloads" if self.workloads else "example", small)
        yield from grid("large", self.large, "large: true")
        plain = (
            name for name, tensor in self.tensors.items() if tensor.dtype in PRECISIONS and "8" not in tensor.dtype
        )
        # A scale or a weight stays as it is: an outlier in each factor of a product would overflow.
        free = [name for name in plain if name not in (*self.custom, *self.saved, *self.made, *self.written)]
        yield from grid("values", [cases[0] | {f"{name}.values": kind} for name in free[:1] for kind in files.VALUES])
        # An eps shows only if a residual is tiny too, and a softmax with no maximum only on large scores.
        alike = [f"{name}.values" for name in free if self.tensors[name].shape == self.tensors[free[0]].shape]
        usual = cases[0] | dict.fromkeys(alike, "normal")
        magnitudes = [usual | dict.fromkeys(alike, "tiny"), usual | dict.fromkeys(alike[:1], "shifted")]
        yield from grid("magnitudes", magnitudes if free else [])
        if self.saved.keys() <= self.made.keys():
            # All the axes grow together, which keeps any order among them.
            made_up, first = self._made_up_sizes(), cases[0] | ({_WORKLOAD: 0} if self.saved else {})
            least = {name: 2 if name == "len_indptr" else 1 for name in self.free}
            others = [{name: first[name] + 1 for name in self.free}, least, made_up]
            others.append({name: 4 * size + 1 for name, size in made_up.items()})
            new = [first | sizes for sizes in others if not any(sizes.items() <= case.items() for case in cases)]
            new = [case for case in new if not self._is_large(case)]
            yield from grid("sizes", new, *files.OTHER_SIZES, *self._where())

    def _where(self, *more: str) -> list[str]:
        terms = [
            *(each for each in self._constraints() if not set(self.free).isdisjoint(re.findall(r"\w+", each))),
            *more,
        ]
        return [f"where: {as_yaml(' and '.join(terms))}"] if terms else []

    def _domain(self, cases: list[Axes]) -> list[str]:
        """For `explore`. The sizes of indices and of what they index are tied in ways that no definition states."""
        if not self.free or self.saved or any(self.tensors[name].dtype.startswith("int") for name in self.made):
            return []
        highs = {name: max(130, *(case[name] for case in cases)) for name in self.free}
        axes = [f"{name}: {{range: [1, {high}]}}" for name, high in highs.items()]
        axes += rows([{name: case[name] for name in self.scalars} for case in cases]) if self.scalars else []
        return section(
            "domain", [*section("axes", axes), *self._where(), f"values: {as_yaml(['normal', *files.VALUES])}"]
        )


def _workloads(definition: Path) -> list[Workload]:
    """Beside the definition, or at its place under `workloads` if it is under `definitions`."""
    path = definition.resolve()
    places = [path.with_suffix(".jsonl"), *[path.with_name("workload.jsonl")] * (path.name == "definition.json")]
    for folder in (folder for folder in path.parents if folder.name == "definitions"):
        below = path.relative_to(folder).with_suffix(".jsonl")
        places += [folder.with_name("workloads") / below, folder.with_name("workloads") / below.name]
    file = next(filter(Path.is_file, places), None)
    return (
        [formats.parse(Workload, line, file) for line in file.read_bytes().splitlines() if line.strip()] if file else []
    )


def _written_by(reference: str) -> set[str]:
    """The names whose elements it assigns, as in `cache[i] = ...`, and which it gives no other tensor."""
    stores = [node for node in files.nodes_of(reference) if isinstance(getattr(node, "ctx", None), ast.Store)]
    indexed = {ast.unparse(node.value) for node in stores if isinstance(node, ast.Subscript)}
    return indexed - {node.id for node in stores if isinstance(node, ast.Name)}


def _has_tensors(file: Path) -> bool:
    """Not if it is only a pointer of Git LFS."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(9)[8:] == b"{"


def _whole(expression: str) -> str:
    return as_yaml(re.sub(r"(?<!/)/(?!/)", "//", expression))


def _made_up_scalar(name: str, scalar: Tensor) -> bool | int | float:
    if scalar.dtype not in PRECISIONS:
        return False if scalar.dtype == "bool" else 0
    return 1e-6 if "eps" in name else 0.1 if name.endswith("scale") else 1.5


def _shape(tensor: Tensor) -> str:
    return f"[{', '.join(map(str, tensor.shape or ()))}]"


def _keys(tensor: Tensor) -> dict[str, str]:
    return {"shape": _shape(tensor), "dtype": tensor.dtype}
