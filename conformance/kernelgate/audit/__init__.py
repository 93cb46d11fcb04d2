"""Find what a spec would let through, with no kernel and no device."""
