"""What a run says: JUnit, the grouping of failures, and text."""
