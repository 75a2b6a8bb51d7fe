"""A pull request's check with the read-only token, and the apply after its merge."""

import json

import pytest

from tests.support import forge
from tests.support.forge import commit, git

PREVIEWER = "tenantry-preview@pve!preview"


@pytest.mark.minutes(2)
def test_a_merge_is_applied_and_reported_and_the_next_branch_is_previewed(site):
    site.write_tenant("acme", id=1, csi=False, pools={"general": {"count": 1}})
    site.write_tenant("idle", id=2)
    (site.root / ".gitignore").write_text("run/\n")
    an_applys_outcome_and_cause_are_posted_on_its_commit(site)
    a_branch_is_previewed_with_nothing_written_and_none_of_its_code_run(site)


def an_applys_outcome_and_cause_are_posted_on_its_commit(site):
    site.write_tenant("huge", id=3, controlPlane={"memory": "999Gi"})
    merged = commit(site.root)
    with forge.serving("github") as server:
        site.tenantry("up", "acme", "huge", "--report", env=server.environment(), expect=1)
    ready, refused, comment = server.on_commits
    assert (ready["commit"], ready["context"], ready["state"]) == (merged, "tenantry/acme", "success")
    assert (refused["context"], refused["state"]) == ("tenantry/huge", "failure")
    assert "of memory left, not 999Gi" in comment["body"]


def state_files(site):
    return {path: path.read_bytes() for path in (site.root / "run/state").rglob("*") if path.is_file()}


def a_branch_is_previewed_with_nothing_written_and_none_of_its_code_run(site):
    git(site.root, "switch", "--quiet", "--create", "branch")
    rebooting = [{"machine": {"env": {"A": "b"}}}]
    site.write_tenant(
        "acme",
        id=1,
        csi=False,
        controlPlane={"patches": rebooting},
        pools={"big": {"cpu": 4}},
        quota={"cpu": 8},
    )
    site.write_tenant("new", id=4)
    (site.fleet / "tenants/huge.yaml").unlink()
    for name in ("__main__.py", "stacks/sitecustomize.py"):
        (site.root / name).write_text(f"open({str(site.root / 'run/ran')!r}, 'w')")
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= {"endpoint": "https://127.0.0.1:1", "token": {"env": "SANDBOX_ADMIN_TOKEN"}}
    commit(site.root)
    git(site.root, "switch", "--quiet", "main")
    lock = site.root / "run/state/.pulumi/locks/organization/tenantry/acme/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text(json.dumps({"pid": 1, "username": "ops", "hostname": "elsewhere"}))
    before, asked = state_files(site), len(site.requests())

    with forge.serving("gitlab") as server, site.no_writes():
        env = server.environment() | {"PROXMOX_VE_API_TOKEN": site.env["SANDBOX_PREVIEW_TOKEN"]}
        done = site.tenantry(
            "preview", "--base=main", "--head=branch", "--comment=7", "--check", env=env, expect=3
        )

    assert state_files(site) == before
    assert not (site.root / "run/ran").exists()
    others = {"tenantry-acme-ccm@pve!g0"}
    assert {
        (each["principal"], each["status"])
        for each in site.requests()[asked:]
        if each["principal"] not in others
    } <= {
        (PREVIEWER, 200),
        (PREVIEWER, 500),
    }
    summary, grave, *rest = done.stdout.split("\n\n")
    assert summary.startswith("This affects 2 of 3 tenants.")
    assert grave.splitlines() == [
        "Destroyed, replaced or rebooted:",
        "  acme: rebooted one at a time, for its config: acme-cp-1",
        "  acme: drained, and deleted: acme-general-1",
        "  acme: the cluster has no API while its one control-plane node reboots: acme-cp-1",
    ]
    for words in (
        "huge: its file is gone",
        "sites.dc1.endpoint",
        "+ acme-big-1 on pve",
        "6 vCPUs (limit 8)",
        "of 256Gi",
    ):
        assert words in "".join(rest)
    assert "idle" not in done.stdout + done.stderr
    (comment,) = server.comments
    assert "drained, and deleted: acme-general-1" in comment["body"]
    secrets = [
        forge.TOKEN,
        *(site.env[f"SANDBOX_{each}_TOKEN"].partition("=")[2] for each in ("PREVIEW", "ADMIN")),
    ]
    assert not [each for each in secrets if each in done.stdout + done.stderr + comment["body"]]
