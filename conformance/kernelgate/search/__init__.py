"""Look for a failing case, and for the simplest one."""
