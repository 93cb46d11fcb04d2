"""Find the smallest case that fails as a given one does."""
