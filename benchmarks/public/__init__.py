"""Other people's kernels, through `kernelgate.check` with nothing declared."""
