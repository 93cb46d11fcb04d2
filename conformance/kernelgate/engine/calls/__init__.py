"""Call a kernel, and observe what it did."""
