"""The faults in released kernels that docs/evidence.md lists."""
