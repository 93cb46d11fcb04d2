"""An nn.Module as source code: a call of its constructor where that can be found, and then its tensors."""

import inspect
import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import call_of
from kernelgate.tensors.trees import leaves

if TYPE_CHECKING:
    from kernelgate.reproducers.values import Values

_MOST_GUESSES = 32
_EVERY_MODULES = set(vars(nn.Module()))  # attributes
_SETTING = bool | int | float | str | torch.dtype | torch.Size | None


def spell(values: "Values", module: nn.Module, name: str) -> str:
    """Gives its variable."""
    if any("_hook" in key and table for part in module.modules() for key, table in vars(part).items()):
        raise NoScript(f"a {type(module).__name__} has hooks, which cannot be written as code")
    if (eager := dict(module.named_children()).get("_orig_mod")) is not None:
        return values.assign(module, name, f"torch.compile({values.spell(eager, name)})")
    kind = values.spell(type(module), "")
    for args, kwargs in _guesses(module, values.constructed_with.get(type(module))):
        if (fresh := _constructed(type(module), args, kwargs)) is not None and _are_alike(fresh, module):
            arguments = [values.spell(each, name) for each in args] + values.keywords(kwargs, name)
            variable = values.assign(module, name, call_of(kind, arguments) + ".eval()" * (not module.training))
            _set_what_differs(values, variable, module, fresh.train(module.training))
            return variable
    return _from_its_parts(values, module, name, kind)


def _guesses(module: nn.Module, known: Sequence[Any] | None) -> Iterator[tuple[Sequence[Any], dict[str, Any]]]:
    """A module mostly keeps its arguments under their own names. One that it does not keep is mostly a size."""
    if known is not None:
        yield known, {}
    sizes = [*dict.fromkeys(size for tensor in module.state_dict().values() for size in getattr(tensor, "shape", ()))]
    choices: dict[str, list[Any]] = {}
    for name, parameter in inspect.signature(type(module).__init__).parameters.items():
        if name == "self" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kept = getattr(module, name, parameter.default)
        if isinstance(parameter.default, bool) and isinstance(kept, Tensor | None):  # such as `bias`
            kept = kept is not None
        if kept is parameter.empty or not _is_a_setting(kept):
            choices |= {name: sizes} if parameter.default is parameter.empty else {}
        elif kept != parameter.default:
            choices[name] = [kept]
    for chosen in itertools.islice(itertools.product(*choices.values()), _MOST_GUESSES):
        yield (), dict(zip(choices, chosen, strict=True))


def _constructed(kind: type[nn.Module], args: Sequence[Any], kwargs: dict[str, Any]) -> nn.Module | None:
    """With no memory, since a wrong guess may ask for any amount."""
    with suppress(Exception), torch.device("meta"), warnings.catch_warnings(action="ignore"):
        return kind(*args, **kwargs)
    return None


def _are_alike(a: nn.Module, b: nn.Module) -> bool:
    def outline(module: nn.Module) -> list[object]:
        return [
            (path, type(part), {k: v.shape if isinstance(v, Tensor) else v for k, v in _known(part).items()})
            for path, part in module.named_modules()
        ]

    def _known(part: nn.Module) -> dict[str, Any]:
        return _tensors(part) | {key: item for key, item in _attributes(part).items() if _is_a_setting(item)}

    return outline(a) == outline(b)


def _set_what_differs(values: "Values", variable: str, module: nn.Module, fresh: nn.Module) -> None:
    for (path, part), usual in zip(module.named_modules(), fresh.modules(), strict=True):
        is_plain = all(step.isascii() and step.isidentifier() for step in path.split("."))
        owner = variable if not path else f"{variable}.{path}" if is_plain else f"{variable}.get_submodule({path!r})"
        for key, item in (_tensors(part) | _attributes(part)).items():
            is_derived = isinstance(part, nn.RNNBase) and key.startswith("_")  # it follows its weights by itself
            if not (_is_a_setting(item) or item is getattr(usual, key, None) or is_derived):
                values.set_attribute(owner, key, item)
        if part.training != usual.training:
            values.set_attribute(owner, "training", part.training)


def _from_its_parts(values: "Values", module: nn.Module, name: str, kind: str) -> str:
    if type(module) is nn.Sequential:
        children = [values.spell(child, f"{name}.{key}") for key, child in enumerate(module)]
        return values.assign(module, name, call_of(kind, children))
    variable = values.assign(module, name, f"object.__new__({kind})")
    values.statements.append(f"torch.nn.Module.__init__({variable})")
    for key, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
        values.statements.append(f"{variable}.register_buffer({key!r}, {values.spell(buffer, f'{name}.{key}')})")
    absent = {key: None for table in ("_parameters", "_buffers") for key, v in vars(module)[table].items() if v is None}
    parameters = dict(module.named_parameters(recurse=False, remove_duplicate=False))
    for key, item in (parameters | absent | vars(module)["_modules"] | _attributes(module)).items():
        values.set_attribute(variable, key, item)
    if not module.training:
        values.set_attribute(variable, "training", False)
    return variable


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    own = {"recurse": False, "remove_duplicate": False}
    return dict([*module.named_parameters("", **own), *module.named_buffers("", **own)])


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {key: item for key, item in vars(module).items() if key not in _EVERY_MODULES}


def _is_a_setting(value: Any) -> bool:
    return all(isinstance(leaf, _SETTING) for leaf in leaves("", value).values())
