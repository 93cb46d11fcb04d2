"""Make a case's tensors, call its oracle and its kernel, and run the checks."""
