"""`kernelgate explore`: search a kernel's domain for failures, guided by the paths that the kernel takes."""
