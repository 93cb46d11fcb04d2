"""`kernelgate import`: specs from the problems and candidates of public benchmarks."""
