"""Expand a spec into cases, and a case into its plan. Nothing here imports torch."""
