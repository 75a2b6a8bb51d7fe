"""Programs from Debian's packages, unpacked into the tool cache. Nothing is installed or started."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from tenantry.toolchain import cache
from tests.support.site import run

# apt gets lists and archives of its own, so it needs no root and leaves the machine's as they are.
_APT_SETTINGS = """
Dir::State::lists "{folder}/lists";
Dir::Cache "{folder}";
Dir::Cache::archives "{folder}/archives";
Debug::NoLocking "true";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
_EXTRACT = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink --directory "$2"'


def unpacked(name, *packages):
    """Returns a folder like /usr, with the packages and what they need that this machine lacks."""
    if not shutil.which("apt-get"):
        raise cache.ToolchainError(
            f"This test takes {', '.join(packages)} from Debian's packages, and there is no apt-get. "
            "Run it on Debian or its like."
        )

    def install(root):
        for merged in ("bin", "sbin", "lib"):
            (root / "usr" / merged).mkdir(parents=True)
            (root / merged).symlink_to(f"usr/{merged}")
        with tempfile.TemporaryDirectory() as scratch:
            for archive in _download(packages, Path(scratch)):
                run("bash", "-o", "pipefail", "-c", _EXTRACT, "-", archive, root)

    release = platform.freedesktop_os_release()["PRETTY_NAME"]
    return cache.fill(cache.entry(name, packages, release), install) / "usr"


def _download(packages, folder):
    for part in ("lists", "archives"):
        (folder / part / "partial").mkdir(parents=True)
    (settings := folder / "apt.conf").write_text(_APT_SETTINGS.format(folder=folder))

    def apt_get(*arguments):
        command = ["apt-get", f"--config-file={settings}", "--quiet", "--quiet", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    # It also fails for a source that has none of the packages, so only the download decides.
    update = apt_get("update")
    download = apt_get("install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    if download.returncode:
        raise cache.ToolchainError(
            f"Cannot download {', '.join(packages)}. Check this machine's apt sources and network.\n"
            f"{update.stderr}{download.stderr}"
        )
    return sorted(folder.glob("archives/*.deb"))
