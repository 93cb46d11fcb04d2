"""Rounding, exact FMA and the tolerance rules."""
