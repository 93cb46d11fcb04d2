"""What a case leaves beside its verdict: a digest, times, and the tensors of a failure."""
