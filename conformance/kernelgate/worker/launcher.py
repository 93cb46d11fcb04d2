"""The process between pytest and the worker.

It imports torch once and never touches a device, so it can fork a fresh worker in milliseconds.
It runs no user's code, so it is always able to clean up when pytest goes away.
"""

import os
import select
import socket
import struct
import traceback

from kernelgate.worker import processes

NUMBER = struct.Struct("i")
_MANY_WORKERS = 3
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


def main() -> None:
    """For each connection that arrives, answer with a worker's id, and later with its exit code."""
    control = socket.socket(fileno=os.dup(0))  # standard input survives a wrapper such as compute-sanitizer
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lifeline, progress = socket.recv_fds(control, 1, 2)[1]
    os.set_inheritable(progress, False)
    processes.die_with_writer(lifeline)
    if select.select([lifeline], [], [], 0)[0]:  # pytest has gone already
        return
    # A vendor's package may patch torch, so `preload` imports it, once it knows how torch was before.
    autoload, os.environ[_AUTOLOAD] = os.environ.get(_AUTOLOAD, "1"), "0"
    from kernelgate.worker import child

    os.environ[_AUTOLOAD] = autoload
    child.preload()
    processes.die_with_writer(lifeline, armed=False)
    processes.adopt_orphans()
    os.close(lifeline)
    try:
        workers = 0
        while connections := socket.recv_fds(control, 1, 1)[1]:
            if (workers := workers + 1) == _MANY_WORKERS:
                child.preload_more()
            child_end, own_end = os.pipe()
            if not (pid := os.fork()):
                try:
                    control.close()
                    os.close(own_end)
                    os.setpgid(0, 0)
                    processes.die_with_writer(child_end)
                    child.serve(connections[0], progress)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            os.setpgid(pid, pid)
            os.close(connections[0])
            os.close(child_end)
            control.sendall(NUMBER.pack(pid))
            control.sendall(NUMBER.pack(_outlive(pid, control)))
            os.close(own_end)
    except ConnectionError:
        pass
    finally:
        processes.kill_descendants()
    os._exit(0)  # tearing torch down would take a second


def _outlive(pid: int, control: socket.socket) -> int:
    """Wait for a worker to end, or end it if pytest does. Nothing that it started is left."""
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if select.select([control], [], [], 0.02)[0]:
            processes.kill_group(pid)
            ended = os.waitpid(pid, 0)
            break
    processes.kill_group(pid)
    processes.kill_descendants()
    return os.waitstatus_to_exitcode(ended[1])
