"""`kernelgate record`: a spec of the calls that a program makes."""
