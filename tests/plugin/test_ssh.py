"""The documented `--tx ssh=`, against an sshd of the test's own, which ssh starts on a pipe. No port is opened."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture
def ssh_config(write, tmp_path):
    if not (SSHD and shutil.which("ssh")):
        pytest.skip("needs OpenSSH's client and server")
    for name in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as root it needs this, and only a running service makes it
    server = f"""
        HostKey {tmp_path}/host_key
        AuthorizedKeysFile {tmp_path}/user_key.pub
        StrictModes no
        UsePAM yes
    """
    client = f"""
        ProxyCommand {SSHD} -i -f {write("sshd_config", server)}
        IdentityFile {tmp_path}/user_key
        UserKnownHostsFile {tmp_path}/known_hosts
        StrictHostKeyChecking accept-new
        BatchMode yes
    """
    return write("ssh_config", client)


def test_every_case_runs_on_every_host(ssh_config, spec, write, command, environment, tmp_path):
    code = "def kernel(x, n):\n    return x * (3 if n == 2 and 'SSH_CONNECTION' in os.environ else 2)"
    spec(code=code, grids={"main": {"axes": {"rows": [2], "n": [1, 2]}}})
    write("conftest.py", "pytest_plugins = ['kernelgate.plugin']")
    write("conformance/test_it.py", "import kernelgate\nsuite = kernelgate.Suite('../double.yaml')")
    python = f"env PYTHONPATH={environment['PYTHONPATH']} {sys.executable}"
    gateways = [f"--tx=ssh=-F {ssh_config} {host}//python={python}//chdir={tmp_path}" for host in ("one", "two")]
    outcome = command("pytest", "-o", "testpaths=conformance", "--dist=each", "--junitxml=report.xml", *gateways)
    assert outcome.status == 1, outcome.output
    found = sorted((case["case"][-3:], case["result"]) for case in outcome.cases)
    assert found == [("n=1", "passed")] * 2 + [("n=2", "failure")] * 2
