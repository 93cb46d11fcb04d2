"""The object that a test module holds to have specs collected."""

import os
import sys


class Suite:
    """Spec files, folders or bundled names. Paths are relative to the test module that holds this."""

    def __init__(self, *specs: str | os.PathLike[str]) -> None:
        if not specs:
            raise TypeError("Suite needs at least one spec file, folder or bundled name")
        # Without the plugin pytest would pass over this object, and the run could be green.
        if "PYTEST_VERSION" in os.environ and "pytest" in sys.modules and "kernelgate.plugin" not in sys.modules:
            raise RuntimeError('put pytest_plugins = ["kernelgate.plugin"] in the root conftest.py')
        self._specs = tuple(os.fspath(spec) for spec in specs)
