"""Run a case's oracle, and judge outputs by its answer."""
