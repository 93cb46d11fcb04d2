"""`tolerance: auto`: a result is right if a careful kernel of the declared precision could have produced it.

The oracle is followed operator by operator, in float64. One run is exact. In the others, each step's result moves as
if it had been rounded, and how far those runs stray is what a kernel is allowed. docs/tolerances.md is the primer.
"""
