"""Installs conda-forge packages, in a process of its own: PREFIX DOWNLOADS SPEC...

rattler's threads outlive its work, and abort an interpreter that shuts down just after it. So this process
ends without shutting down.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors have no common base class
        sys.stderr.write(f"{error}\n")
        os._exit(1)
    os._exit(0)
