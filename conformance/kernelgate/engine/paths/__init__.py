"""The path that a call takes: the device kernels that it launches, and the branches in its Python wrapper."""
