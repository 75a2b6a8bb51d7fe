"""A PULUMI_HOME of our own that holds the provider plugins. The user's ~/.pulumi is left alone."""

import os
import subprocess
from pathlib import Path

from tenantry.toolchain import cache, golang, pins

_MODULE = Path(__file__).parent / "plugins"
_GITHUB_API = "https://api.github.com"

# The interpreter comes from the environment, so that one home serves every installation.
# -P keeps a folder named `tenantry` in the user's repository from being imported instead.
_OWN_PLUGIN = """#!/bin/sh
exec "${PULUMI_PYTHON_CMD:?is not set. Run: eval \\$(tenantry env TENANT)}" -P -m tenantry.provider "$@"
"""


def pulumi_home(pulumi: Path, report: cache.Report, *, build: bool) -> Path:
    """Returns a home with the published plugins, or with built ones if that fails or on request."""
    common = (pins.PLUGINS, pins.OWN_PLUGIN, _OWN_PLUGIN)
    published = cache.entry("plugins-published", common)
    built = cache.entry("plugins-built", common, golang.module_contents(_MODULE))
    must_build = build or bool(os.environ.get("TENANTRY_BUILD_PLUGINS"))
    if not must_build and (cache.is_filled(published) or not cache.is_filled(built)):
        try:
            return cache.fill(published, lambda home: _download(pulumi, home, report), report)
        except cache.ToolchainError as error:
            report(str(error))
    return cache.fill(built, lambda home: _build(home, report), report)


def _download(pulumi: Path, home: Path, report: cache.Report) -> None:
    for name, version in pins.PLUGINS.items():
        report(f"Downloading the {name} plugin {version}")
        server = ["--server", pins.PLUGIN_SERVERS[name]] if name in pins.PLUGIN_SERVERS else []
        result = subprocess.run(
            [pulumi, "plugin", "install", "resource", name, version, *server],
            env={**_without_others_tokens(), "PULUMI_HOME": str(home), "PULUMI_SKIP_UPDATE_CHECK": "true"},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            reason = result.stderr.strip().rpartition("\n")[2]
            if "rate limit" in reason:
                reason += ". GITHUB_TOKEN is used only with GITHUB_SERVER_URL=https://github.com."
            raise cache.ToolchainError(f"Cannot download the {name} plugin: {reason}")
    _add_own_plugin(home)


def _without_others_tokens() -> dict[str, str]:
    """Returns the environment without the tokens that Pulumi would send to a server that did not issue them.

    GitHub Enterprise, Gitea and Forgejo name theirs GITHUB_TOKEN too. It only raises github.com's rate limit,
    so it is kept only where it is known to be github.com's.
    """
    is_github_com = (
        os.environ.get("GITHUB_SERVER_URL") == "https://github.com"
        and os.environ.get("GITHUB_API_URL", _GITHUB_API) == _GITHUB_API
    )
    withheld = {"GITLAB_TOKEN", "PULUMI_ACCESS_TOKEN", *([] if is_github_com else ["GITHUB_TOKEN"])}
    return {name: value for name, value in os.environ.items() if name not in withheld}


def _build(home: Path, report: cache.Report) -> None:
    report("Building the provider plugins from source, once: about 10 minutes on 2 cores, and 6 GB of disk")
    versions = {
        "main.version": pins.PLUGINS["proxmoxve"],
        "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/version.Version": pins.PLUGINS["kubernetes"],
    }
    golang.build(_MODULE, [f"./{name}" for name in pins.PLUGINS], versions, home, report)
    for name, version in pins.PLUGINS.items():
        (home / name).rename(_place_for(home, name, version))
    _add_own_plugin(home)


def _add_own_plugin(home: Path) -> None:
    launcher = _place_for(home, "tenantry", pins.OWN_PLUGIN)
    launcher.write_text(_OWN_PLUGIN)
    launcher.chmod(0o755)


def _place_for(home: Path, name: str, version: str) -> Path:
    folder = home / "plugins" / f"resource-{name}-v{version}"
    folder.mkdir(parents=True)
    return folder / f"pulumi-resource-{name}"
