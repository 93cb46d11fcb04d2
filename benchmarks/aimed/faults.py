"""How a fault is declared: a right kernel, the calls on which it takes another path, and that path."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
Answer = Any  # a tensor, or several


class Call(SimpleNamespace):
    """A kernel's arguments and sizes, by name. `right(**changes)` gives the right kernel's answer."""


Condition = Callable[[Call], object]  # of sizes, dtypes, strides, addresses and scalars, but never of a tensor's values
Mistake = Callable[[Call], Answer]
Kernel = Callable[..., Answer]


@dataclass(frozen=True)
class Fault:
    mistake: Mistake
    trigger: Condition
    witness: str  # as in a case's id, where it differs from the operation's `usual`
    refuses: Condition | None
    lacks: Mapping[str, object]  # arguments that the kernel does not take, and the values that it assumes


@dataclass
class Operation:
    right: Kernel  # named as its spec
    usual: str  # a value for each axis of the domain
    sizes: str  # the axes that a kernel also takes, which it could have read from its tensors
    faults: list[Fault] = field(default_factory=list)

    def fault(
        self, trigger: Condition, witness: str, refuses: Condition | None = None, **lacks: object
    ) -> Callable[[Mistake], Kernel]:
        """Turns a mistake into a whole kernel, which `--kernel` can name."""

        def register(mistake: Mistake) -> Kernel:
            self.faults.append(fault := Fault(mistake, trigger, witness, refuses, lacks))
            return self._kernel(fault)

        return register

    def _kernel(self, fault: Fault) -> Kernel:
        names = list(inspect.signature(self.right).parameters)

        def kernel(**given: Any) -> Answer:
            given |= fault.lacks
            arguments = {name: given[name] for name in names}
            call = Call(**given, right=lambda **changes: self.right(**arguments | changes))
            if fault.refuses and fault.refuses(call):
                raise NotImplementedError("this input is not supported")
            return fault.mistake(call) if fault.trigger(call) else call.right()

        taken = [name for name in dict.fromkeys([*names, *self.sizes.split()]) if name not in fault.lacks]
        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in taken]
        vars(kernel)["__signature__"] = inspect.Signature(parameters)
        return kernel
