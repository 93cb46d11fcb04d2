"""Seeds for the engine's own generators."""

import hashlib


def seed_for(purpose: str) -> int:
    """One that no user would choose. A small one would give the very numbers that a user's test has drawn."""
    return int.from_bytes(hashlib.sha256(purpose.encode()).digest()[:7])
