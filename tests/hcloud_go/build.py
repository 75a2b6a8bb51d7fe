"""Builds the program in this folder into the tool cache, once."""

from pathlib import Path

from tenantry.toolchain import cache, golang

MODULE = Path(__file__).parent


def install():
    """Returns the program's path."""

    def build(folder):
        golang.build(MODULE, ["."], {}, folder, print)

    return cache.fill(cache.entry("hcloud-go", golang.module_contents(MODULE)), build) / "hcloud-go"


if __name__ == "__main__":
    install()
