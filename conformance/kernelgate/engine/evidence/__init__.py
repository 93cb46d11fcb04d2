"""Evidence that wrong values come from rounding, and not from a mistake. grading.py weighs it."""
