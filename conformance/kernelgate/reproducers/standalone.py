"""Run reproducers as on a machine with no kernelgate. This file is run by its path, and imports none of it.

Given a script, it runs that. Given none, it imports torch once, and runs each script that its input names in a fork.
"""

import json
import os
import runpy
import sys
from pathlib import Path


def run(script: str, has_kernelgate: bool) -> None:
    if not has_kernelgate:
        sys.modules["kernelgate"] = None  # type: ignore[assignment]
    os.chdir(folder := Path(script).parent)
    sys.argv, sys.path = [script], [str(folder), *sys.path]
    runpy.run_path(script, run_name="__main__")


def serve() -> tuple[str, bool] | None:
    """Only a fork returns a script."""
    import torch  # noqa: F401

    for line in sys.stdin:
        script, has_kernelgate, log = json.loads(line)
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output := os.open(log, os.O_WRONLY | os.O_APPEND), 1)
            os.dup2(output, 2)
            return script, has_kernelgate
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    return None


if __name__ == "__main__" and (request := json.loads(sys.argv[1]) if sys.argv[1:] else serve()):
    run(*request)
