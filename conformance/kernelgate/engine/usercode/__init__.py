"""Import and call the code that a spec names: kernels, oracles and `from` functions."""
