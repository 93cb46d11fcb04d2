"""Time every interface that users call."""
