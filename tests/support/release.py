"""The last release, installed from this repository's history with the dependencies that it pinned."""

import subprocess
import sys
import tarfile

from tenantry.toolchain import cache
from tests.support.site import REPOSITORY, run

COMMIT = "ce05950479069821df41082171489c32d475cb26"


def install():
    """Returns its `tenantry` command. The installation and its tools are kept in the tool cache."""
    folder = cache.fill(cache.entry("release", COMMIT, sys.version, sys.base_prefix), _install_into)
    command = folder / "venv/bin/tenantry"
    run(command, "tools", "--build")
    return command


def _install_into(folder):
    archive, source = folder / "source.tar", folder / "source"
    exported = subprocess.run(["git", "archive", f"--output={archive}", COMMIT], cwd=REPOSITORY)
    assert exported.returncode == 0, f"This clone lacks commit {COMMIT}. Run: git fetch --unshallow"
    with tarfile.open(archive) as files:
        files.extractall(source, filter="data")
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--quiet", "--constraint", source / "requirements.txt", source)


if __name__ == "__main__":
    install()
