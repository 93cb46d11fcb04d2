"""Build and launch kernels, on their device or emulated on the CPU."""
