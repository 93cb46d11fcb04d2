"""Infer a plan from two functions and their arguments, as `kernelgate.check` is given them, and run it."""
