"""Place tensors in memory, poison what surrounds them, and see what a kernel wrote there."""
