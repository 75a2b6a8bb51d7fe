"""Builds Tenantry's distributions from the checkout, and says what they must install."""

import sys
from pathlib import Path

from tests.support.site import REPOSITORY, run


def build_wheel(folder, *, from_sdist=False):
    # With neither --sdist nor --wheel, `build` makes an sdist and then the wheel from that.
    options = [] if from_sdist else ["--wheel"]
    run(sys.executable, "-m", "build", "--no-isolation", *options, "--outdir", folder, REPOSITORY)
    (wheel,) = folder.glob("*.whl")
    return wheel


def expected_files(*git_listing):
    """What an installation must hold, given the git command that lists the source's files."""
    listed = run("git", *git_listing, "tenantry", "automation", "components", cwd=REPOSITORY).stdout
    paths = set(listed.splitlines()) - {"tenantry/automation", "tenantry/components"}
    return {"components/program.py", *(f"tenantry/{path.removeprefix('tenantry/')}" for path in paths)}


def without_metadata(paths):
    return {str(path) for path in paths if not Path(path).parts[0].endswith(".dist-info")}
