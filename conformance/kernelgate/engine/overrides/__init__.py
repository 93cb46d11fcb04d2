"""Keep a plug-in's overrides of torch's operators and functions away from everything but the code under test."""
