"""How well `tolerance: auto` tells right kernels from wrong ones. docs/evidence.md has the results."""
