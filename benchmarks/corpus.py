"""The fault corpus: small edits to the bundled kernels' own source.

corpus/SPEC.yaml holds the `suite` in this folder if it is not the bundled one, and the axes of three `typical` shapes
if it is also for `benchmarks.explore`. Then come `faults` and `right` variants, each by name, with these keys:

    edits           file under kernels/ -> {old text: new text}. The old text must occur exactly once
    kind            of fault
    spec            by default, the file's name
    implementation  by default, the file's `implementation`, or cuda
    needs           `gpu` if emulation cannot show it; `large` if only the large grid can
    hides           `size`, `path`, `layout` or `data`: what a fault for `explore` to find hides behind
    fails           the check that must catch it
    timeout         seconds for one call
"""

import itertools
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kernelgate.cases.expansion import Case, expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

_SMALL = 2**17  # elements


@dataclass(frozen=True)
class Entry:
    spec: str
    name: str
    limits: dict[str, float]  # of the baseline
    typical: dict[str, Any]  # a grid's axes
    suite: Path  # the folder of specs/, oracles/ and kernels/
    edits: dict[str, dict[str, str]]
    kind: str | None = None  # None for a right variant
    implementation: str = "cuda"
    needs: str | None = None
    hides: str | None = None
    fails: str | None = None
    timeout: float = Settings.timeout

    @property
    def title(self) -> str:
        return f"{self.spec}: {self.name}"

    def write(self, folder: Path) -> Path:
        """Write the edited suite, and give its spec."""
        for part in filter(lambda name: (self.suite / name).is_dir(), ("specs", "oracles", "kernels")):
            shutil.copytree(self.suite / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
        for name, changes in self.edits.items():
            text = (path := folder / "kernels" / name).read_text()
            for old, new in changes.items():
                if text.count(old) != 1:
                    raise ValueError(f"{self.title}: {name} holds {old!r} {text.count(old)} times, not once")
                text = text.replace(old, new)
            path.write_text(text)
        return folder / "specs" / f"{self.spec}.yaml"

    def plant(self, folder: Path) -> list[Case]:
        """Write the edited suite, and give its cases. Small ones come first and the grids take turns, to fail early."""
        cases = expand(loading.load(self.write(folder)))
        sized = [case for case in cases if (case.grid == "large" if self.needs == "large" else not case.large)]
        own = [case for case in sized if case.implementation == self.implementation]
        grids = [list(grid) for _, grid in itertools.groupby(own, lambda case: case.grid)]
        for grid in grids:
            if grid[0].spec.grid(grid[0].grid).generate == "auto":  # its plain cases would all come first
                random.Random(0).shuffle(grid)
        in_turn = [case for turn in itertools.zip_longest(*grids) for case in turn if case]
        return sorted(in_turn, key=lambda case: case.plan().most_elements > _SMALL)

    def plant_cut_down(self, folder: Path, has_domain: bool) -> list[Case]:
        """Likewise, with the typical shapes in place of the spec's grids."""
        whole = self.write(folder)
        grids = dict.fromkeys(loading.load(whole).grids) | {"typical": {"axes": self.typical}}
        keys = {"version": 1, "extends": whole.name, "grids": grids} | ({} if has_domain else {"domain": None})
        (path := whole.with_stem("cut_down")).write_text(yaml.safe_dump(keys, sort_keys=False))
        return [case for case in expand(loading.load(path)) if case.implementation == self.implementation]


def entries() -> list[Entry]:
    found = []
    for path in sorted(Path(__file__).with_name("corpus").glob("*.yaml")):
        file = yaml.safe_load(path.read_text())
        suite = Path(__file__).with_name(file["suite"]) if "suite" in file else loading.BUNDLED.parent
        for name, keys in (file["faults"] | file["right"]).items():
            if ("kind" in keys) != (name in file["faults"]):
                raise ValueError(f"{path.name}: '{name}': a fault has a kind, and a right variant has none")
            shared = {"spec": path.stem, "implementation": file.get("implementation", "cuda"), "suite": suite}
            limits, typical = file.get("assert_close", {}), file.get("typical", {})
            found.append(Entry(name=name, limits=limits, typical=typical, **shared | keys))
    return found
