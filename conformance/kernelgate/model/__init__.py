"""Checks, findings, verdicts and errors: the words that every other part uses."""
