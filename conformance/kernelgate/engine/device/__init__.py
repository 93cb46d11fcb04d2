"""The device that a case runs on: its streams, delays and graphs, its memory, and sharing it."""
