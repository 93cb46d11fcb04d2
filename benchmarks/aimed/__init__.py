"""Faults that aim between the cases of the standard specs. See `__main__`."""
