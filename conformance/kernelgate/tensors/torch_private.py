"""Every use of torch's private API. When a new torch breaks kernelgate, look here first."""

import functools
import gc
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

HOOK_KEY_NAME = "TESTING_ONLY_GenericMode"  # a dispatch key that torch itself leaves unused
MODULE_TABLES = ("_parameters", "_buffers", "_modules")  # where a module keeps those attributes
MODULE_CALL = "_call_impl"  # the method that calls a module's `forward`
_HOOK_KEY = torch._C._dispatch_key_parse(HOOK_KEY_NAME)
_HOOK_KEYS = torch._C.DispatchKeySet(_HOOK_KEY)
_EAGER_KEYS = _HOOK_KEYS.add(torch._C.DispatchKey.BackendSelect).add(torch._C.DispatchKey.ADInplaceOrView)
_new_library = torch._C._dispatch_library

# The dispatcher's registrations are global, so they need a global way to reach the hook. A ContextVar would not reach
# autograd's threads, and torch 2.11's `_stash_obj_in_tls` frees what it is given while that is still in use.
_hooks: list[Callable[[Tensor], None] | None] = []


@contextmanager
def allocation_hook(hook: Callable[[Tensor], None] | None) -> Iterator[None]:
    """Pass each tensor that `empty` or `empty_strided` makes to the hook, which may change it in place.

    Unlike a TorchDispatchMode, this also sees inside custom operators and C++. It works by a dispatch key, which is on
    only in this thread and in autograd's. Once torch.compile is in use, the key is on even with no hook: compiled code
    is guarded by the keys, and would be compiled again if they differed between calls.
    """
    if hook is None and not may_compile():
        yield
        return
    _register_hook_key()
    _hooks.append(hook)
    torch._C._dispatch_tls_set_dispatch_key_included(_HOOK_KEY, True)
    try:
        yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(_HOOK_KEY, False)
        _hooks.pop()


def _allocate(operator: Any, *args: Any, **kwargs: Any) -> Tensor:
    with past_the_hook_key():
        tensor: Tensor = operator(*args, **kwargs)
        hook = _hooks[-1] if _hooks else None
        # Any other key means that torch is tracing or transforming the code, and would record the hook's work too.
        if hook and not (torch._C._dispatch_tls_local_include_set() - _EAGER_KEYS).raw_repr():
            hook(tensor)
        return tensor


@functools.cache
def _register_hook_key() -> tuple[torch.library.Library, ...]:
    """The registrations last as long as the libraries that this returns."""
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, HOOK_KEY_NAME)
    for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        aten.impl(operator, functools.partial(_allocate, operator), HOOK_KEY_NAME)

    # Higher-order operators, such as cond and flex_attention, dispatch in Python and ignore that fallback.
    # Both those that exist and those yet to be defined must be told to pass over the key.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_HOOK_KEY)
    for higher_order in torch._ops._higher_order_ops.values():
        higher_order.fallthrough(_HOOK_KEY)

    # After a graph break, Dynamo compiles each Python function that is called. The hook is no part of the kernel.
    never_compile(_allocate.__code__)
    return others, aten


@functools.cache
def never_compile(code: CodeType) -> None:
    """Keep torch.compile away from a function, and from those that it calls."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def demangled(symbol: str) -> str:
    return str(torch._C._demangle(symbol)) if symbol.startswith("_Z") else symbol


def is_operator(target: object) -> bool:
    return isinstance(getattr(target, "_opoverload", target), torch._ops.OpOverload | torch._ops.OpOverloadPacket)


def operator_name(operator: Any) -> str:
    """Such as `mylib::norm`, for any of its overloads."""
    operator = getattr(operator, "_opoverload", operator)
    return str(getattr(operator, "_overloadpacket", operator)._qualified_op_name)


def intercept_operators(runner_for: Callable[[str], Callable[..., Any] | None]) -> None:
    """From now on, a call from Python goes to `runner(operator, call, args, kwargs)`, if its name has a runner."""

    def intercept(kind: Any, name_of: Callable[[Any], str]) -> None:
        usual = kind.__call__

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if runner := runner_for(name_of(self)):
                return runner(self, functools.partial(usual, self), args, kwargs)
            return usual(self, *args, **kwargs)

        never_compile(call.__code__)
        kind.__call__ = call

    intercept(torch._ops.OpOverload, lambda operator: operator._overloadpacket._qualified_op_name)
    intercept(torch._ops.OpOverloadPacket, lambda operator: operator._qualified_op_name)


def files_that_register(operator: str) -> list[str]:
    if custom := torch._library.custom_ops.OPDEFS.get(operator):
        return [custom._init_fn.__code__.co_filename]
    return re.findall(r"registered at (\S+\.py):", describe_kernels(operator))


def is_exporting() -> bool:
    """In torch 2.11, Dynamo takes `torch.compiler.is_exporting()` to be true under torch.compile too."""
    return torch.compiler._is_exporting_flag


def keep_in_graphs(operator: Any) -> None:
    """Though it returns nothing, no compiler may drop it."""
    torch.fx.node.has_side_effect(operator)


def operator_arguments(operator: Any) -> list[Any] | None:
    """The arguments in a torch operator's schema, or None if it has several overloads and no default."""
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = operator.overloads()
        if "default" not in overloads and len(overloads) != 1:
            return None
        operator = getattr(operator, "default" if "default" in overloads else overloads[0])
    operator = getattr(operator, "_opoverload", operator)  # what torch.library.custom_op returns
    return list(operator._schema.arguments)


def is_transformed(tensor: Tensor) -> bool:
    """Whether it stands for another tensor inside `vmap`, `grad` or functionalization, and has no memory."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)


def edit_count(tensor: Tensor) -> int:
    """Grows whenever torch writes to the tensor, or to a view of it."""
    return tensor._version


def running_node_name() -> str:
    """Of the step of a backward pass that autograd is at. Empty outside one."""
    node: Any = torch._C._current_autograd_node()
    return str(node.name()) if node else ""


def operands_of_running_product() -> tuple[Tensor, Tensor] | None:
    """In a hook on autograd's node for `mm` or `bmm`. None unless both are real, and it has saved both."""
    node: Any = torch._C._current_autograd_node()
    a, b = node._saved_self, node._saved_mat2
    return None if a is None or b is None or a.is_complex() else (a, b)


def result_of_running_softmax() -> tuple[Tensor, int]:
    """In a hook on autograd's node for it. Also gives its dimension, which torch stores without a sign."""
    node: Any = torch._C._current_autograd_node()
    return node._saved_result, (node._saved_dim + 2**63) % 2**64 - 2**63


def result_shape(node: Any) -> tuple[int, ...]:
    """Of the forward step that a node of autograd's graph belongs to."""
    return tuple(node._input_metadata[0].shape)


def result_dtype(node: Any) -> torch.dtype:
    dtype: torch.dtype = node._input_metadata[0].dtype
    return dtype


def default_device() -> torch.device | None:
    """What `torch.set_default_device` was last given. The public getter cannot tell None from the CPU."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context.device if context else None


def fp32_precision_reader(backend: str, operation: str) -> Callable[[], str]:
    """Reads `torch.backends.*.fp32_precision` in a tenth of the time, which counts since every call reads seven."""
    return functools.partial(torch._C._get_fp32_precision_getter, backend, operation)


def has_active_mode() -> bool:
    return bool(torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack())


def take_modes() -> list[Any]:
    """Leave every function and dispatch mode that this thread is in, and give them, outermost first."""
    functions = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    dispatches = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    return [*reversed(functions), *reversed(dispatches)]


def push_modes(modes: Iterable[Any]) -> None:
    for mode in modes:
        if isinstance(mode, TorchDispatchMode):
            torch._C._push_on_torch_dispatch_stack(mode)
        else:
            torch._C._push_on_torch_function_stack(mode)


@contextmanager
def outside_modes() -> Iterator[None]:
    modes = take_modes() if has_active_mode() else ()
    try:
        yield
    finally:
        push_modes(modes)


def is_default_device_mode(mode: Any) -> bool:
    return mode is getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


def hidden_namespaces() -> dict[str, Any]:
    """Private modules and tables that decide what a public function does, or how `auto` spells it out."""
    module = torch.nn.modules.module
    hooks = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    return {
        "torch._C._nn": torch._C._nn,
        "torch._VF": torch._VF,
        "torch's decompositions": torch._decomp.decomposition_table,
        **{f"the global {name} of modules": getattr(module, f"_global_{name}") for name in hooks},
    }


def version_reader(namespaces: Iterable[Mapping[Any, Any]]) -> Callable[[], list[int]]:
    """Gives a number for each, which changes whenever it does. Comparing their items takes fifty times as long."""
    # A class hides its dict behind a proxy.
    dicts = [each if isinstance(each, dict) else gc.get_referents(each)[0] for each in namespaces]
    version = torch._C._dynamo.guards.dict_version
    return lambda: list(map(version, dicts))


def current_cuda_stream(index: int) -> int:
    """The driver's handle. Making a `torch.cuda.Stream` to get it takes several times as long."""
    return int(torch._C._cuda_getCurrentRawStream(index))


def end_cuda_capture_pool(index: int, pool: Any) -> None:
    """Stop sending allocations to a capture's pool, if torch has not."""
    with suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(index, pool)


class DispatchMode(TorchDispatchMode):
    """Sees every operator below autograd. Unlike torch's own base class, it does not import Dynamo, which is slow."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def may_compile() -> bool:
    """Whether torch.compile may be in use. Its first use imports Dynamo."""
    return "torch._dynamo" in sys.modules


def without_compiling() -> AbstractContextManager[object]:
    """Inside, compiled functions run as written."""
    return torch.compiler.set_stance("force_eager") if may_compile() else nullcontext()


@contextmanager
def recompiling_freely() -> Iterator[None]:
    """After eight variants, torch.compile would raise, or silently run the function as written in place of its kernel.

    This changes the defaults, which all threads share. A limit that the kernel's own code has set still holds.
    """
    config = sys.modules.get("torch._dynamo.config")
    limits = [config._config[name] for name in ("recompile_limit", "accumulated_recompile_limit")] if config else []
    usual = [limit.default for limit in limits]
    for limit in limits:
        limit.default = 2**20
    try:
        yield
    finally:
        for limit, value in zip(limits, usual, strict=True):
            limit.default = value


def is_graph_break(error: BaseException) -> bool:
    """Of what a call raised under torch.compile."""
    return isinstance(error, torch._dynamo.exc.Unsupported | torch._dynamo.exc.UserError)


def lacks_a_compiler(error: BaseException) -> bool:
    return any(words in f"{type(error).__name__} {error}" for words in ("InvalidCxxCompiler", "TritonMissing"))


class OperatorFacts(NamedTuple):
    name: str  # without its namespace and overload, or the underscore of an in-place form
    is_aten: bool
    is_torchs: bool  # an ATen operator, or one of the primitives that torch's decompositions use
    is_made_of_others: bool  # on every device
    is_view: bool  # or it changes only a tensor's shape, strides or storage
    is_pointwise: bool
    is_in_place: bool
    outs: tuple[str, ...]  # its `out=` arguments
    plain_form: Callable[..., Any] | None  # the operator that returns what this one writes


@functools.cache
def operator_facts(operator: Any) -> OperatorFacts:
    full_name, is_aten = operator.overloadpacket.__name__, operator.namespace == "aten"
    arguments = operator._schema.arguments
    writes_first = bool(arguments and arguments[0].is_write and not arguments[0].is_out)
    name = full_name.removesuffix("_") if writes_first else full_name
    namesake = getattr(torch.ops.aten, name, None)
    tags = [*operator.tags, *getattr(getattr(namesake, "default", None), "tags", ())]
    is_composite = operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return OperatorFacts(
        name=name,
        is_aten=is_aten,
        is_torchs=is_aten or operator.namespace in ("prims", "prim", "profiler"),
        is_made_of_others=is_composite and operator.namespace != "prim",
        is_view=operator.is_view or torch.Tag.inplace_view in operator.tags or name in ("_unsafe_view", "set"),
        is_pointwise=torch.Tag.pointwise in tags or (operator.namespace == "prims" and name != "svd"),
        is_in_place=writes_first,
        outs=tuple(argument.name for argument in arguments if argument.is_out),
        plain_form=namesake if is_aten and (name != full_name or not writes_first) else None,
    )


def decomposition(operator: Any) -> Callable[..., Any] | None:
    """torch's own formula for an operator, in simpler ones."""
    return torch._decomp.decomposition_table.get(operator)


def leaves(nested: Any) -> list[Any]:
    """The items of nested lists, tuples, dicts and the other containers that torch knows."""
    return pytree.tree_leaves(nested)


def flattened(nested: Any) -> tuple[dict[str, Any], Callable[[Iterable[Any]], Any]] | None:
    """A container's items by steps such as `[0]` or `['bias']`, and how to make one like it of others.

    None for what is no container that torch knows.
    """
    if not (kind := pytree.SUPPORTED_NODES.get(pytree._get_node_type(nested))):
        return None
    if kind.flatten_with_keys_fn:
        pairs, context = kind.flatten_with_keys_fn(nested)
        items = {str(step): item for step, item in pairs}
    else:
        values, context = kind.flatten_fn(nested)
        items = {f"[{place}]": item for place, item in enumerate(values)}
    return items, lambda others: kind.unflatten_fn(others, context)


def aten_operators() -> list[str]:
    return [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]


def is_aten_operator(name: str) -> bool:
    return bool(torch._C._jit_get_schemas_for_operator(f"aten::{name}"))


def registered_from_python() -> set[str]:
    """torch's own record of such kernels, with items such as `aten/add.Tensor/CPU`."""
    return torch.library._impls


def current_kernels(operators: Iterable[str], key: str) -> dict[str, Any]:
    """What each operator runs for this key, if anything. Each stays valid when another kernel is put over it."""
    parsed, kernels = torch._C._dispatch_key_parse(key), {}
    for operator in operators:
        with suppress(RuntimeError):
            kernels[operator] = torch._C._dispatch_get_computed_kernel_for_dispatch_key(operator, parsed)
    return kernels


def wrap_new_libraries(wrap: Callable[[Any, str], Any]) -> None:
    """Each `torch.library.Library` registers through what `wrap` makes of its handle and its namespace."""

    def new_library(kind: str, namespace: str, *args: Any) -> Any:
        return wrap(_new_library(kind, namespace, *args), namespace)

    torch._C._dispatch_library = new_library  # type: ignore[assignment]


def import_device_backends() -> None:
    """As importing torch does, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    if torch._is_device_backend_autoload_enabled():
        torch._import_device_backends()


def key_of_device(kind: str) -> str:
    return str(torch._C._dispatch_key_for_device(kind))


def describe_kernels(operator: str) -> str:
    """A line for each kernel that is registered for it."""
    return torch._C._dispatch_dump(operator)


def register_kernel(operator: str, key: str, kernel: Callable[..., Any], with_keyset: bool) -> Any:
    """Gives a handle, whose `reset()` takes the kernel away again."""
    library: Any = _new_library("IMPL", "aten", "", __file__, 0)
    library.impl(operator, key, kernel, with_keyset)
    return library


def past_the_hook_key() -> AbstractContextManager[object]:
    return torch._C._ExcludeDispatchKeyGuard(_HOOK_KEYS)
