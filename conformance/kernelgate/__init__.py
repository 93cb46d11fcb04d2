"""A conformance suite for accelerator kernels."""

from kernelgate.answers import Bounded, Distribution, MulAdd, OneOf
from kernelgate.checking import check, oracle_of, set_precision
from kernelgate.suite import Suite

__all__ = ["Bounded", "Distribution", "MulAdd", "OneOf", "Suite", "check", "oracle_of", "set_precision"]
__version__ = "0.3.0"
