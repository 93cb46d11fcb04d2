"""Bits, rounding, trees of tensors, and torch's private API."""
