"""`tenantry smoke-test`, when it passes, fails, is interrupted and is killed."""

import json
import os
import re
import signal

import pytest

from tests.support.controller import Remote, running
from tests.support.site import eventually

pytestmark = pytest.mark.long

NAME = "smoke-test"
# The cheapest tenant that still has a volume.
NO_UPGRADES = ("--from-talos=1.12.6", "--from-kubernetes=1.34.3")


@pytest.fixture(autouse=True)
def leaves_nothing(site, tmp_path):
    """Fails a test after which the site, the fleet's files, its state or its backups have changed."""

    def everything():
        hosts = [row["node"] for row in site.admin("GET", "/nodes")]
        lists = ("/pools", "/storage", "/access/users", "/access/acl")
        folders = (site.fleet, site.root / "run/state/.pulumi", site.root / "run/backups")
        return (
            [site.admin("GET", path) for path in lists],
            site.admin("GET", "/cluster/resources", type="vm"),
            [site.admin("GET", f"/nodes/{host}/storage/local/content") for host in hosts],
            {path: path.read_bytes() for each in folders for path in each.rglob("*") if path.is_file()},
        )

    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"sweep": "2s"}}
    site.env["XDG_DATA_HOME"] = str(tmp_path / "data")
    before = everything()
    yield
    assert everything() == before
    assert [path for path in (tmp_path / "data/tenantry/smoke-tests").iterdir() if path.is_dir()] == []
    site.admin("POST", "/storage", storage="look", type="dir", path=f"/srv/tenants/{NAME}", content="images")
    assert site.volumes("look") == []


def outcomes_in(markdown):
    return dict(re.findall(r"(?m)^([-a-z]+) +(passed|failed|interrupted|not run) ", markdown))


def assert_fit_to_post(site, text):
    secret = site.env["PROXMOX_VE_API_TOKEN"].rpartition("=")[2]
    network = site.address(0, 0).removesuffix("0.0")
    private = [secret, site.env["PULUMI_CONFIG_PASSPHRASE"], network, str(site.root), "pve1", "pve2"]
    assert [each for each in private if each in text] == []
    # The site's name is also three hex digits, which any random id may hold.
    assert not re.search(r"(?<![0-9a-f])dc1(?![0-9a-f])", text)


@pytest.mark.minutes(5)
def test_it_passes_beside_a_controller(site, tmp_path):
    Remote(site)
    with running(site.root / "controller", site.env) as replica:
        done = site.tenantry(
            "smoke-test", "--id=7", "--json", "--out", tmp_path / "report.md", given=f"{NAME}\n"
        )
        replica.wait_for("state", tenant=NAME, state="Orphaned")
        eventually(lambda: replica.tenant(NAME)["state"] is None)
        assert replica.runs() == []
    assert list((site.root / "run/state").rglob(f"{NAME}*")) == []

    report, markdown = json.loads(done.stdout), (tmp_path / "report.md").read_text()
    assert report["verdict"] == "passed"
    assert list(outcomes_in(markdown).values()) == ["passed"] * 9
    assert report["versions"]["Site"].startswith("Proxmox VE 9")
    assert report["versions"]["Kubernetes"] == "from 1.33.4 to 1.34.3"
    details = {each["step"]: each["detail"] for each in report["steps"]}
    assert "Talos 1.12.5" in details["create"]
    assert "1 volume" in details["destroy"]
    for step in ("resize", "upgrade-talos", "upgrade-kubernetes"):
        assert "the pod is Ready with its volume" in details[step]
    assert [each for each in site.requests() if each["path"].endswith("/qemu/107010/resize")]
    assert_fit_to_post(site, markdown + done.stdout)


@pytest.mark.minutes(5)
def test_it_passes_with_a_hosted_control_plane(site, tmp_path):
    done = site.tenantry("smoke-test", "--hosted", "--yes", *NO_UPGRADES, "--out", tmp_path / "report.md")

    outcomes = outcomes_in(markdown := (tmp_path / "report.md").read_text())
    assert [step for step, each in outcomes.items() if each != "passed"] == [
        "upgrade-talos",
        "upgrade-kubernetes",
    ]
    assert "a control plane in the management cluster" in done.stderr
    assert_fit_to_post(site, markdown)


@pytest.mark.minutes(3)
def test_after_a_failure_it_gathers_the_evidence_and_destroys_the_tenant(site, tmp_path):
    message = f"pve2 at {site.address(0, 101)} (rack7.example.com) is out of space"
    with site.running("smoke-test", "--yes", *NO_UPGRADES, "--out", tmp_path / "report.md") as run:
        run.says("volume: starting a pod")
        with site.fault(task="resize", message=message):
            run.says("The report is in")
    assert run.returncode == 1
    markdown = (tmp_path / "report.md").read_text()
    assert list(outcomes_in(markdown).values()) == [
        *["passed"] * 3,
        "failed",
        *["not run"] * 3,
        *["passed"] * 2,
    ]
    assert re.search(r"\[host-\d+\] at \[address-\d+\] \(\[host-\d+\]\) is out of space", markdown)
    assert re.search(rf"(?s)### Doctor.*failed .*{NAME}-worker-1", markdown)
    assert re.search(rf"{NAME}-cp-1: talosctl service</summary>[^<]*kubelet", markdown)
    assert_fit_to_post(site, markdown)


@pytest.mark.minutes(1)
def test_ctrl_c_destroys_what_was_made(site, tmp_path):
    with site.running("smoke-test", "--yes", "--out", tmp_path / "report.md") as run:
        run.says("creating Rollout")
        os.killpg(run.pid, signal.SIGINT)
        run.says("The report is in")
    assert run.returncode == 1
    outcomes = outcomes_in((tmp_path / "report.md").read_text())
    assert [outcomes[step] for step in ("create", "volume", "leftovers")] == [
        "interrupted",
        "not run",
        "passed",
    ]


@pytest.mark.minutes(2)
def test_after_a_kill_one_command_cleans_up(site, tmp_path):
    with site.running("smoke-test", "--yes", *NO_UPGRADES, "--out", tmp_path / "report.md") as run:
        run.says("updating VM")
        run.kill()
    assert outcomes_in((tmp_path / "report.md").read_text())["resize"] == "interrupted"
    assert len(site.volumes(f"tenantry-{NAME}")) == 1
    with site.no_writes():
        assert "--clean-up" in site.tenantry("smoke-test", "--yes", expect=2).stderr
        assert "nothing was destroyed" in site.tenantry("smoke-test", "--clean-up", expect=2).stderr
    assert "1 volume" in site.tenantry("smoke-test", "--clean-up", "--yes").stderr
