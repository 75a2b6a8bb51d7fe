"""Programs from conda-forge, with no conda on the machine."""

import asyncio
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
        try:
            asyncio.run(_install(specs, folder / "packages"))
        except Exception as error:  # rattler's errors have no common base class
            raise cache.ToolchainError(f"Cannot install {name} from conda-forge: {error}") from error
        (folder / "bin").mkdir()
        for _, wanted in packages.values():
            for program in wanted:
                (folder / "bin" / program).symlink_to(Path("../packages/bin") / program)

    return cache.fill(cache.entry(name, packages), install, report) / "bin"


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    downloads = cache.root() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
