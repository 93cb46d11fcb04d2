"""Write a fault as a script that needs no kernelgate, and a report for the tracker of the kernel's library."""
