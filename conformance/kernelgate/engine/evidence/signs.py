"""What a kernel's own code shows of its precision."""

from pathlib import Path
from typing import NamedTuple

from kernelgate.model.errors import shown
from kernelgate.tolerance.auto.diagnosis import Keys


class Sign(NamedTuple):
    """One place where a kernel works in less precision than the default."""

    deed: str  # such as "`tl.dot` at gemm.py:42 multiplies in TF32"
    remedy: str
    declarations: tuple[Keys, ...]  # those that could permit it, the narrowest first
    steady: tuple[Keys, ...] | None = None  # those under which it errs alike on nearly equal inputs. None for all

    def for_steady_errors(self) -> "Sign":
        return self if self.steady is None else self._replace(declarations=self.steady)

    @classmethod
    def of_rounding(cls, subject: str, dtype: str, may_accumulate: bool) -> "Sign":
        """Rounding to nearest errs afresh on each input. But an accumulator may lose small terms again and again."""
        keys: tuple[Keys, ...]
        keys = ({"operands": dtype}, {"steps": dtype}, {"sums": dtype}, {"steps": dtype, "sums": dtype})
        keys = keys[:1] if dtype.startswith("float8") else keys  # steps so coarse would let almost any mistake pass
        wide = "float64" if dtype == "float32" else "float32"
        remedy = f"keep its values in {wide}, and round only the output"
        return cls(f"{subject} rounds to {dtype}", remedy, keys, keys[2:] if may_accumulate else ())

    @classmethod
    def of_product(cls, subject: str, operands: str, remedy: str) -> "Sign":
        return cls(f"{subject} multiplies in {operands.replace('tf32', 'TF32')}", remedy, ({"operands": operands},))

    @classmethod
    def of_fp8_sums(cls, subject: str, remedy: str) -> "Sign":
        """Hopper's tensor cores keep 14 bits. A sum that stays there for long drifts as if they kept fewer."""
        keys = tuple({"sums": bits} for bits in (14, 13))
        return cls(f"{subject} adds FP8 products in the tensor cores' narrow accumulator", remedy, keys)


def at(file: str, line: int) -> str:
    return f" at {shown(Path(file))}:{line}"
