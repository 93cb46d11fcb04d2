"""Draw the data of a case."""
