"""A case that `kernelgate.check` makes from two functions and their arguments, and runs in its caller's process."""
