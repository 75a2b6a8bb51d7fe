"""What the real Kubernetes servers get of a machine config."""

import json
import subprocess
from pathlib import Path

import pytest

from tenantry.sandbox.talos import server_flags
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.server_programs import program_for

ROOT = Path("/root-of-the-container")


def config_with(files=(), **api_server):
    return MachineConfig(json.dumps({"machine": {"files": files}, "cluster": {"apiServer": api_server}}))


@pytest.mark.parametrize(
    ("name", "own", "given", "expected"),
    [
        ("anonymous-auth", "false", True, "true"),
        ("enable-admission-plugins", "NodeRestriction", "A,NodeRestriction", "NodeRestriction,A"),
        ("bind-address", "127.9.0.1", "0.0.0.0", "127.9.0.1"),
        ("audit-log-path", "-", "/../var/audit.log", ROOT / "var/audit.log"),
    ],
)
def test_a_flag_replaces_or_adds_and_cannot_leave_the_sandbox(name, own, given, expected):
    config = config_with(extraArgs={name: given})
    assert server_flags.merged({name: own}, config, "apiServer", ROOT) == {name: expected}


def test_a_server_sees_only_the_files_that_are_mounted():
    files = [{"path": "/var/oidc/ca.crt", "content": "a"}, {"path": "/var/oidc-other/b", "content": "b"}]
    config = config_with(files, extraVolumes=[{"hostPath": "/var/oidc", "mountPath": "/oidc"}])
    assert server_flags.mounted_files(config, "apiServer", ROOT) == {ROOT / "oidc/ca.crt": "a"}


@pytest.mark.parametrize(
    ("tag", "version"),
    [("v1.31.0", "v1.33.4"), ("v1.33.9", "v1.33.4"), ("v1.34.0", "v1.34.3"), ("v1.35.1", "v1.34.3")],
)
def test_an_image_runs_the_nearest_release(programs, tag, version):
    program = program_for("kube-scheduler", f"registry.k8s.io/kube-scheduler:{tag}")
    assert subprocess.check_output([program, "--version"], text=True).split() == ["Kubernetes", version]
