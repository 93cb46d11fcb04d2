"""Kernels with mistakes of logic whose numeric effect is small enough to be confused with rounding."""
