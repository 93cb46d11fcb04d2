"""Any argument, or the kernel itself, as source code."""

import collections
import dataclasses
import enum
import functools
import inspect
import keyword
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kernelgate.reproducers import imports, modules
from kernelgate.reproducers.excerpts import Excerpts
from kernelgate.reproducers.literals import number
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import Script, call_of
from kernelgate.tensors import arrays, torch_private

_BY_REPR = (type(None), bool, int, str, bytes, range, slice, types.EllipsisType)
_OF_TORCH = (torch.dtype, torch.layout, torch.memory_format)


@dataclasses.dataclass(frozen=True)
class Code:
    """Stands for a value that the script computes."""

    text: str


class Known(NamedTuple):
    value: Any  # so that its id is not given out again
    expression: str


class Values:
    """Those of one call. An object needs statements, which come after the definitions of the tensors in it."""

    def __init__(
        self, script: Script, excerpts: Excerpts, spell_tensor: Callable[[Tensor, str], str], known: dict[int, Known]
    ) -> None:
        """`known` has the objects that the script has made already, by their ids. It gains those made here."""
        self.script, self.excerpts, self.spell_tensor, self.known = script, excerpts, spell_tensor, known
        self.statements: list[str] = []
        self.constructed_with: Mapping[type, Sequence[Any]] = {}

    def spell(self, value: Any, name: str) -> str:
        """`name` is for any variable that it needs."""
        if id(value) in self.known:
            return self.known[id(value)].expression
        if isinstance(value, Tensor):
            return self.spell_tensor(value, name)
        spelt = self._plain(value) or self._container(value, name) or self._code(value, name)
        return spelt or self._object(value, name)

    def keywords(self, given: Mapping[str, Any], owner: str = "") -> list[str]:
        return [
            f"{key}={text}" if _is_a_name(key) else f"**{{{key!r}: {text}}}"
            for key, value in given.items()
            for text in [self.spell(value, f"{owner}.{key}")]
        ]

    def assign(self, value: Any, name: str, expression: str) -> str:
        """Gives the new variable."""
        variable = self.script.variable(name)
        self.known[id(value)] = Known(value, variable)
        self.statements.append(f"{variable} = {expression}")
        return variable

    def set_attribute(self, owner: str, key: str, value: Any) -> None:
        text = self.spell(value, f"{owner}.{key}")
        self.statements.append(f"{owner}.{key} = {text}" if _is_a_name(key) else f"setattr({owner}, {key!r}, {text})")

    def _plain(self, value: Any) -> str | None:
        if isinstance(value, Code):
            return value.text
        if type(value) in (float, complex):
            return number(value)
        if type(value) in _BY_REPR or isinstance(value, _OF_TORCH) or type(value) is torch.Size:
            return repr(value)
        if isinstance(value, torch.device):
            return f'torch.device("{value.type}")'
        if isinstance(value, enum.Enum):
            return f"{self.spell(type(value), '')}[{value.name!r}]"
        if isinstance(value, np.generic) and type(value).__module__ == "numpy":
            return f"{imports.import_module(self.script, np)}.{type(value).__name__}({self._plain(value.item())})"
        return None

    def _container(self, value: Any, name: str) -> str | None:
        kind = type(value)
        if kind in (dict, collections.OrderedDict):
            items = (f"{self.spell(key, name)}: {self.spell(item, f'{name}.{key}')}" for key, item in value.items())
            text = f"{{{', '.join(items)}}}"
            return text if kind is dict else f"{self.spell(kind, '')}({text})"
        if kind not in (list, set, frozenset) and not isinstance(value, tuple):
            return None
        text = ", ".join(self.spell(item, f"{name}.{place}") for place, item in enumerate(value))
        if kind in (list, tuple):
            return f"[{text}]" if kind is list else f"({text}{',' * (len(value) == 1)})"
        return f"{self.spell(kind, '')}({text if hasattr(kind, '_fields') else f'[{text}]'})"

    def _code(self, value: Any, name: str) -> str | None:
        """A module, a class or a function."""
        script = self.script
        if isinstance(value, types.ModuleType):
            return imports.import_module(script, value)
        if torch_private.is_operator(value):
            if package := sys.modules.get(str(value).partition(".")[0]):  # which most likely registers it
                imports.import_module(script, package)
            return f"torch.ops.{value}"
        if isinstance(value, nn.Module) or not callable(value):
            return None
        if isinstance(value, functools.partial):
            given = [self.spell(each, name) for each in (value.func, *value.args)] + self.keywords(value.keywords)
            return call_of(f"{imports.import_module(script, functools)}.partial", given)
        if home := imports.home_of(value):
            return self.attribute_of(*home, is_copied=imports.must_be_copied(home[0]))
        if not isinstance(owner := getattr(value, "__self__", None), types.ModuleType | None):
            return f"{self.spell(owner, name)}.{value.__name__}"
        if inspect.ismethoddescriptor(value) and hasattr(Tensor, value.__name__):
            return f"torch.Tensor.{value.__name__}"
        if eager := getattr(value, "_torchdynamo_orig_callable", None):
            return self.assign(value, name, f"torch.compile({self.spell(eager, name)})")
        return self._copy_of_local_code(value)

    def attribute_of(self, module: types.ModuleType, path: str, is_copied: bool) -> str:
        if not is_copied:
            return imports.import_from(self.script, module, path)
        self.excerpts.of_name(module, path.partition(".")[0])
        self.script.copied[path] = None
        return path

    def _copy_of_local_code(self, value: Any) -> str | None:
        inner = inspect.unwrap(value)
        while hasattr(inner, "fn") and type(inner).__module__.startswith("triton."):
            inner = inner.fn
        if inspect.isclass(value):
            name = self.excerpts.of_class(value)
        elif inspect.isfunction(inner):
            self.known[id(value)] = Known(value, inner.__name__)  # it may call itself
            name, statements = self.excerpts.of_function(inner, self.spell, is_decorated=inner is not value)
            self.statements += statements
        else:
            return None
        self.known[id(value)], self.script.copied[name] = Known(value, name), None
        return name

    def _object(self, value: Any, name: str) -> str:
        kind: Any = type(value)
        if isinstance(value, nn.Module):
            return modules.spell(self, value, name)
        if isinstance(value, torch.Generator):
            made = f'torch.Generator("{value.device.type}").manual_seed({value.initial_seed()})'
            return self.assign(value, name, made)
        if arrays.library_of(value) == "numpy":
            return f"{self.spell_tensor(arrays.as_tensor(value), name)}.numpy()"
        if kind is types.SimpleNamespace:
            return self.assign(value, name, call_of(self.spell(kind, ""), self.keywords(vars(value), name)))
        if dataclasses.is_dataclass(value) and _is_made_of_its_fields(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.assign(value, name, call_of(self.spell(kind, ""), self.keywords(fields, name)))
        if kind.__new__ is not object.__new__ or not hasattr(value, "__dict__") or hasattr(kind, "__del__"):
            raise NoScript(f"it takes a {kind.__name__}, which cannot be written as code")
        variable = self.assign(value, name, f"object.__new__({self.spell(kind, '')})")
        self.statements.append(call_of(f"vars({variable}).update", self.keywords(vars(value), name)))
        return variable


def _is_made_of_its_fields(record: Any) -> bool:
    return all(field.init for field in dataclasses.fields(record)) and not hasattr(record, "__post_init__")


def _is_a_name(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
