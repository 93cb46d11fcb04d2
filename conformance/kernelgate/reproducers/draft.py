"""One script in the making."""

import importlib
from collections.abc import Collection, Sequence
from pathlib import Path

from kernelgate.by_path import import_file
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import Verdict
from kernelgate.reproducers import imports
from kernelgate.reproducers.excerpts import Excerpts
from kernelgate.reproducers.recipe import Recipe
from kernelgate.reproducers.script import Script
from kernelgate.reproducers.subject import Subject
from kernelgate.reproducers.values import Known, Values
from kernelgate.spec.plans import Function


class Draft:
    def __init__(
        self, subject: Subject, earlier: Sequence[Subject], verdict: Verdict, recipe: Recipe, reserved: Collection[str]
    ) -> None:
        self.subject, self.earlier, self.verdict, self.recipe = subject, earlier, verdict, recipe
        self.harness, self.script = subject.harness, Script(reserved)
        self.excerpts = Excerpts(self.script)
        self.known: dict[int, Known] = {}
        self.code = self.script.code

    @property
    def finding(self) -> Finding:
        finding = self.verdict.first_finding()
        assert finding
        return finding

    @property
    def api(self) -> str:
        """torch's module for the device, such as `torch.cuda`."""
        return f"torch.{self.harness.device.kind}"

    @property
    def wait(self) -> str:
        """A statement that waits for the device."""
        return f"{self.api}.synchronize()" if self.harness.device.kind != "cpu" else ""

    def function(self, reference: Function, values: Values, is_under_test: bool = True) -> str:
        """One that a spec names. What is under test is imported, so that a change to it shows."""
        where = reference.module
        module = import_file(where) if isinstance(where, Path) else importlib.import_module(where)
        is_bundled = isinstance(where, Path) and imports.is_kernelgates(where)
        if is_bundled or (isinstance(where, Path) and not is_under_test):
            self.excerpts.of_name(module, reference.name.partition(".")[0])
            return reference.name
        return values.attribute_of(module, reference.name, is_copied=False)

    def add_requirements(self) -> None:
        for requirement in self.harness.plan.call.requires:
            if isinstance(requirement, str):
                imports.import_module(self.script, importlib.import_module(requirement))
            elif requirement.suffix == ".py":
                imports.import_module(self.script, import_file(requirement))
            else:
                self.script.settings.append(f"torch.ops.load_library({str(requirement)!r})")
                self.script.local_files[str(requirement)] = None
