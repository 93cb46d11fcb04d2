"""Run cases in a child process, so that no kernel can take pytest down."""
