"""Read specs, validate them and expand them into cases. Nothing here imports torch."""
