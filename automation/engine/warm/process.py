"""Keeps one warm process for as long as this one lives, and points Pulumi to it."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tenantry.automation.engine import run_folders
from tenantry.automation.engine.warm import stub

_LAUNCHER = Path(__file__).with_name("launcher")
# All that the warm process gets of the environment: what Python and its libraries read as they are loaded.
_INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "OPENSSL_CONF", "OPENSSL_MODULES", "TMPDIR"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONPATH", "PYTHONPYCACHEPREFIX"),
    *("PYTHONTZPATH", "PYTHONUSERBASE", "PYTHONUTF8", "PYTHONWARNINGS", "TZ"),
)


class WarmProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._folder = Path()
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_started(self) -> dict[str, str]:
        """Starts it unless it is running, and returns the variables with which Pulumi uses it.

        This does not wait for its imports. Where there can be none, there are no variables.
        """
        # On macOS, the system's own libraries do not survive a fork.
        if sys.platform != "linux" or not os.access(_LAUNCHER, os.X_OK):
            return {}
        with self._lock, suppress(OSError):
            if not self._is_running():
                self.stop()
                self._start()
            return {
                "PULUMI_PYTHON_CMD": str(_LAUNCHER),
                stub.PYTHON_VARIABLE: sys.executable,
                stub.FOLDER_VARIABLE: str(self._folder),
            }
        return {}

    def stop(self) -> None:
        """Ends it and deletes its socket. Its forks go on for as long as their stubs do."""
        self._process = None
        self._cleanup.close()

    def _is_running(self) -> bool:
        # Something that tidies the temporary folder may have deleted the socket.
        return bool(self._process and self._process.poll() is None and (self._folder / stub.SOCKET).exists())

    def _start(self) -> None:
        # Only this user can enter it, and it is deleted even if this process is killed.
        self._folder = self._cleanup.enter_context(run_folders.new())
        # The socket listens from now on, so a stub that comes early waits its turn.
        with _listening_in(self._folder) as listener:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._process = self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        # Last, so that it runs before the watcher of the run folders is dismissed.
        atexit.unregister(self.stop)
        atexit.register(self.stop)


def _listening_in(folder: Path) -> socket.socket:
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{stub.SOCKET}")
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    finally:
        os.close(descriptor)
    return listener


WARM_PROCESS = WarmProcess()
