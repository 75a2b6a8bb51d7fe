"""Programs from conda-forge, with no conda on the machine."""

import subprocess
import sys
from pathlib import Path

from tenantry.toolchain import cache
from tenantry.toolchain.pins import Packages


def programs(name: str, packages: Packages, report: cache.Report) -> Path:
    """Installs the packages if they are missing, and returns a folder for PATH.

    It holds only links, because the packages bring a Python of their own.
    """

    def install(folder: Path) -> None:
        specs = [f"{package} {version}.*" for package, (version, _) in packages.items()]
        report(f"Installing {', '.join(specs)} from conda-forge")
        installer = [sys.executable, "-P", "-m", "tenantry.toolchain.conda_installer"]
        done = subprocess.run(
            [*installer, folder / "packages", cache.root() / "conda", *specs], capture_output=True, text=True
        )
        if done.returncode:
            raise cache.ToolchainError(f"Cannot install {name} from conda-forge: {done.stderr.strip()}")
        (folder / "bin").mkdir()
        for _, wanted in packages.values():
            for program in wanted:
                (folder / "bin" / program).symlink_to(Path("../packages/bin") / program)

    return cache.fill(cache.entry(name, packages), install, report) / "bin"
