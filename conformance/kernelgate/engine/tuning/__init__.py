"""Choose an autotuner's config in its place, and compile the builds that a run will need."""
