"""Read specs, and validate them. Nothing here imports torch."""
