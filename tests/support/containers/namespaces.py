"""Linux namespaces whose root is an unprivileged user of the machine.

What runs in them can change no kernel setting, cgroup or mount outside. All of it ends with their first
process, which ends with the test's, however that ends.
"""

import ctypes
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import debian
from tests.support.site import run

# Far above the ids that accounts and /etc/subuid are given.
_FIRST_ID, _IDS = 2_000_000_000, 65536
_PACKAGES = (
    "buildah", "busybox-static", "containerd", "containernetworking-plugins", "debian-archive-keyring",
    "iproute2", "mmdebstrap", "nftables", "runc",
)  # fmt: skip
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Namespaces:
    def __init__(self, first_process, work):
        self._pid, self.work, self._daemons = first_process, work, []
        self._env = {
            "PATH": "/usr/sbin:/usr/bin",
            "HOME": "/mnt/work",
            **{name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ},
        }

    def shell(self, script):
        return run(*self._entering(), "sh", "-euc", script, env=self._env).stdout

    def start(self, *command):
        """Starts a daemon, whose output goes to a file of its name in the work folder."""
        with (self.work / f"{Path(command[0]).name}.log").open("w") as log:
            self._daemons.append(
                subprocess.Popen([*self._entering(), *command], env=self._env, stdout=log, stderr=log)
            )

    def wait_for_daemons(self):
        for daemon in self._daemons:
            daemon.wait(60)

    @contextmanager
    def network(self):
        """Moves this thread, and so every process that it starts, into their network."""
        with (
            Path("/proc/thread-self/ns/net").open() as own,
            Path(f"/proc/{self._pid}/ns/net").open() as theirs,
        ):
            _join(theirs)
            try:
                yield
            finally:
                _join(own)

    def _entering(self):
        return ["nsenter", f"--target={self._pid}", "--all"]


@contextmanager
def namespaces(work, *, own_network, **shared):
    """Yields Namespaces with the container tools in /usr, and `work` and each shared folder in /mnt."""
    assert os.geteuid() == 0, f"Run this test as root, who alone can give a user namespace {_IDS} ids."
    (work / "mnt").mkdir(parents=True)
    os.chown(work, _FIRST_ID, _FIRST_ID)
    folders = {"work": work, "debian": debian.unpacked("containers", *_PACKAGES), **shared}
    # Their root cannot enter the real one's home, so the real one mounts these first.
    script = [
        "mount -n -t tmpfs none mnt",
        *(
            f"mount -n --mkdir --bind {shlex.quote(str(folder))} mnt/{name}"
            for name, folder in folders.items()
        ),
        "mount -n --move mnt /mnt",
        "mount -n -t overlay -o lowerdir=/mnt/debian:/usr none /usr",
        "cd /",
        f"exec setpriv --reuid={_FIRST_ID} --regid={_FIRST_ID} --clear-groups"
        f" unshare --user --mount --pid --uts --ipc {'--net' if own_network else ''} --fork --mount-proc"
        " sh -c 'echo ready; cat; exit'",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-euc", "\n".join(script)], cwd=work, text=True, **pipes
    ) as holder:
        assert holder.stdout.readline() == "ready\n", f"Cannot make namespaces: {holder.stderr.read()}"
        (first,) = psutil.Process(holder.pid).children()
        for kind in ("uid", "gid"):
            Path(f"/proc/{first.pid}/{kind}_map").write_text(f"0 {_FIRST_ID} {_IDS}")
        inside = Namespaces(first.pid, work)
        try:
            yield inside
        finally:
            holder.stdin.close()
            inside.wait_for_daemons()


def _join(namespace):
    """Does what `os.setns` does from Python 3.12 on."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"Cannot enter {namespace.name}")
