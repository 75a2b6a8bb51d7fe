"""Tenantry works when it is installed outside the checkout."""

import os
import re

import pytest

from tests.support import packaging
from tests.support.site import REPOSITORY, Cluster, run

pytestmark = [pytest.mark.long, pytest.mark.install]


@pytest.mark.minutes(2)
def test_the_demo_works_from_a_wheel_and_leaves_no_file(tmp_path, installed_wheel):
    (temporary := tmp_path / "tmp").mkdir()
    shown = run(
        installed_wheel / "tenantry", "demo", cwd=tmp_path, env={**os.environ, "TMPDIR": str(temporary)}
    )
    assert len(re.findall(r"^\S+ +Ready ", shown.stdout, re.M)) == 7
    assert list(temporary.iterdir()) == []


@pytest.mark.minutes(3)
def test_the_hetzner_demo_works_from_a_wheel_with_the_extra(tmp_path, installed_wheel_for_hetzner):
    (temporary := tmp_path / "tmp").mkdir()
    command = installed_wheel_for_hetzner / "tenantry", "demo", "--kind", "hetzner"
    shown = run(*command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(temporary)})
    assert len(re.findall(r"^\S+ +Ready .* fsn1-dc14$", shown.stdout, re.M)) == 7
    assert list(temporary.iterdir()) == []


def test_plain_pulumi_brings_a_cluster_up_from_a_wheel(site, tmp_path, installed_wheel):
    project, tenantry = tmp_path / "project", installed_wheel / "tenantry"
    env = {name: value for name, value in site.env.items() if name != "PULUMI_PYTHON_CMD"}
    env["TMPDIR"] = str(tmp_path)
    site.write_tenant("acme", id=1)
    run(tenantry, "init", project, env=env)
    script = f"""
        set -e
        eval "$({tenantry} env acme)"
        pulumi stack init acme >&2
        pulumi up --yes --skip-preview >&2
        pulumi stack output kubeconfig --show-secrets > kubeconfig
        echo "$PULUMI_PYTHON_CMD"
    """
    assert run("sh", "-c", script, env=env, cwd=project).stdout.startswith(f"{installed_wheel}/python")
    cluster = Cluster(site, project / "kubeconfig")
    assert cluster.nodes().keys() == site.vms("acme").keys()
    cluster.kubectl("wait", "nodes", "--all", "--for=condition=Ready")


def test_a_git_url_installs_the_same_files_and_a_command_that_runs(tmp_path, installed_wheel):
    """It borrows the dependencies of the wheel's environment."""
    target = tmp_path / "target"
    options = "--quiet", "--no-deps", "--no-compile", f"--target={target}"
    run(installed_wheel / "pip", "install", *options, f"git+file://{REPOSITORY}")
    files = packaging.without_metadata(
        path.relative_to(target) for path in target.rglob("*") if path.is_file()
    )
    commands = "bin/tenantry", "bin/tenantry-hosted"
    assert files == {*commands, *packaging.expected_files("ls-tree", "-r", "--name-only", "HEAD")}
    run(target / "bin/tenantry", "init", tmp_path / "project", env={**os.environ, "PYTHONPATH": str(target)})
    assert (tmp_path / "project/__main__.py").is_file()
