"""From JUnit reports to a decision: the gate, the diff and the page. Nothing here imports torch."""
