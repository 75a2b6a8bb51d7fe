"""Installed outside the checkout, `tenantry demo` works."""

import os
import re
import sys

import pytest

from tests.support.site import REPOSITORY, run

pytestmark = [pytest.mark.engine, pytest.mark.install]


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+file://{REPOSITORY}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_works(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(
        tmp_path / "venv/bin/pip",
        "install",
        "--quiet",
        "--constraint",
        REPOSITORY / "requirements.txt",
        source(tmp_path),
    )
    (tmp_path / "tmp").mkdir()
    shown = run(
        tmp_path / "venv/bin/tenantry",
        "demo",
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
    )
    assert len(re.findall(r"^\S+ +Ready ", shown.stdout, re.M)) == 7
    assert list((tmp_path / "tmp").iterdir()) == []
