"""What `smoke-test` does before Pulumi starts, and what its clean-up leaves alone."""

import json
import re
from contextlib import nullcontext

import pytest
import yaml
from click.testing import CliRunner

from tenantry.automation.cli.main import main
from tenantry.automation.engine.events import Recorder
from tenantry.automation.smoke_test import ownership, surroundings
from tenantry.automation.smoke_test.anonymizer import Anonymizer
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.toolchain import tools
from tests.support.site import in_process

NAME = "smoke-test"


@pytest.fixture
def site(proxmox, tmp_path):
    proxmox.setenv(XDG_DATA_HOME=str(tmp_path / "data"), PULUMI_BACKEND_URL=f"file://{tmp_path}/state")
    return proxmox


@pytest.fixture
def scratch(site):
    scratch = ScratchFleet.of(site.fleet, NAME)
    scratch.create(load_fleet(site.fleet), "{id: 1, site: dc1}")
    return scratch


def stopped(site, *options, answer="", expect=2):
    """Runs the command, which must end before it writes to the site or leaves a folder."""
    with site.no_writes():
        result = CliRunner().invoke(main, ["smoke-test", *options], input=answer, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    assert not ScratchFleet.of(site.fleet, NAME).folder.exists()
    return result


def live_without_a_file(site, name, number):
    site.create_tenant(name, id=number)
    (site.fleet / f"tenants/{name}.yaml").unlink()


def leave_volumes(site, *names):
    site.admin("POST", "/storage", storage="old", type="dir", path=f"/srv/tenants/{NAME}", content="images")
    for name in names:
        site.add_volume("old", "pve1", name)
    site.admin("DELETE", "/storage/old")


def volumes_left(site):
    site.admin("POST", "/storage", storage="old", type="dir", path=f"/srv/tenants/{NAME}", content="images")
    return sorted(re.search(r"pvc-\w+", each)[0] for each in site.volumes("old"))


def ignoring_progress():
    class Listener:
        def note(self, message):
            pass

    return Recorder(Listener())


@pytest.mark.parametrize("answer", ["", "yes\n"])
def test_it_says_what_it_needs_and_will_do_and_waits_for_the_name(site, answer, tmp_path):
    live_without_a_file(site, "acme", 4)
    said = stopped(site, answer=answer).stderr
    assert (
        said.index("VLAN 1005") < said.index(f"make tenant {NAME}, with id 5") < said.index("Type its name")
    )
    assert "leave out the step volume: the fleet has no management cluster" in said
    assert "`tenantry new` may hand out id 5" in said
    assert "nothing was made" in said
    assert list(tmp_path.rglob("*.md")) == []


def test_a_name_or_an_id_that_only_the_site_knows_is_refused(site):
    live_without_a_file(site, NAME, 4)
    assert f"Site dc1 has a tenant {NAME}" in stopped(site, "--yes").stderr
    refusal = stopped(site, "--yes", "--name=other", "--id=4").stderr
    assert f"Tenant {NAME} has id 4" in refusal
    assert "VLAN" not in refusal


def test_a_name_whose_volumes_were_kept_is_refused_before_anything_is_made(site):
    leave_volumes(site, "pvc-older")
    result = CliRunner().invoke(main, ["smoke-test", "--yes", "--json"], catch_exceptions=False)
    steps = {each["step"]: each["detail"] for each in json.loads(result.stdout)["steps"]}
    assert re.search(r"(?s)Choose another --name.*pvc-older", steps["create"])
    assert (result.exit_code, steps["destroy"]) == (1, "nothing was made")
    assert not ScratchFleet.of(site.fleet, NAME).folder.exists()
    assert volumes_left(site) == ["pvc-older"]


def test_a_name_without_kept_volumes_passes_and_no_storage_stays(site, scratch):
    before = site.admin("GET", "/storage")
    ownership.refuse_if_volumes_were_kept(scratch.load().tenant(NAME))
    assert site.admin("GET", "/storage") == before


def test_in_ci_it_refuses_to_keep_the_tenant_and_warns_of_the_state(site):
    assert "lost with the job" not in stopped(site).stderr
    site.setenv(CI="true")
    assert "--keep is refused in CI" in stopped(site, "--keep").stderr
    said = stopped(site).stderr
    assert said.index("lost with the job") < said.index("Type its name")


def test_a_name_that_only_the_state_knows_is_refused(site, tmp_path):
    (stacks := tmp_path / "state/.pulumi/stacks/tenantry").mkdir(parents=True)
    (stacks / f"{NAME}.json").write_text("{}")
    assert f"holds a tenant {NAME}" in stopped(site, "--yes").stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["dc2"], "The fleet has no site 'dc2'; did you mean 'dc1'?"),
        (["--name=../x"], "is not a name"),
        (["--image=a b"], "is not a container image"),
        (["--from-talos=1.12"], "is not a full version"),
        (["--timeout=5"], "is not a time"),
        (["--clean-up", "--keep"], "runs no test"),
        (["--out=/nonexistent/report.md"], "Cannot write"),
    ],
)
def test_bad_input_is_refused(site, options, words):
    assert words in stopped(site, "--yes", *options).stderr


@pytest.mark.parametrize("fault", [{"host": "pve2"}, {"request": ".", "status": 401}], ids=["host", "login"])
def test_a_site_that_fails_the_check_gets_a_report_without_its_names(site, tmp_path, fault):
    with site.fault(**fault):
        result = stopped(site, "--yes", "--json", expect=1)
    report, (file,) = json.loads(result.stdout), (tmp_path / "data").rglob("*.md")
    assert [each["outcome"] for each in report["steps"]] == ["failed", *["not run"] * 8]
    assert "failed" in {each["verdict"] for each in report["findings"]}
    assert str(file) in result.stderr
    secret = site.client().login.token.rpartition("=")[2]
    for text in (file.read_text(), result.stdout):
        assert "failed at check" in text
        assert re.search(r"\[(host|address)-1\]", text)
        assert not re.search(rf"pve\d|127\.\d+\.\d+\.\d+|dc1|{secret}|{re.escape(str(tmp_path))}", text)


def test_a_site_that_answers_only_after_a_while_still_has_its_hosts_hidden(site, monkeypatch):
    survey, outages = surroundings.survey, [site.fault(request=".", status=401)]

    def fails_at_first(*arguments):
        with outages.pop() if outages else nullcontext():
            return survey(*arguments)

    monkeypatch.setattr(surroundings, "survey", fails_at_first)
    site.configure(bootDisks="absent")
    report = json.loads(stopped(site, "--yes", "--json", expect=1).stdout)
    assert re.search(r"\[host-\d\]", report["steps"][0]["detail"])
    assert not re.search(r"pve\d", str(report))


def test_the_path_of_a_secrets_file_is_hidden_wherever_it_is(site):
    site.configure(token={"file": "/nonexistent/bigbank/token"})
    found = surroundings.survey(load_fleet(site.fleet), "dc1", tools.install(print))
    assert Anonymizer(found.private_names, keep=NAME)("read /nonexistent/bigbank/token") == "read [path-1]"


def test_a_site_that_makes_no_machines_passes_nothing(no_pulumi, tmp_path):
    fleet = {"apiVersion": "tenantry/v1", "sites": {"lab": {"kind": "static", "tenants": {}}}}
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(fleet))
    result = in_process("smoke-test", "--fleet", tmp_path, "--json", env={"XDG_DATA_HOME": str(tmp_path)})
    assert result.exit_code == 1, result.output
    assert {(each["outcome"], each["detail"]) for each in json.loads(result.stdout)["steps"]} == {
        ("not run", "a static site makes no machines, so it can have no throwaway tenant")
    }


def test_a_clean_up_with_nothing_to_do_leaves_a_tenant_of_that_name_alone(site):
    live_without_a_file(site, NAME, 1)
    said = stopped(site, "--clean-up", "--yes", expect=0).stdout
    assert f"nothing to clean up: no smoke test of the fleet in {site.fleet} has left a tenant {NAME}" in said


def test_a_tenant_with_another_ca_is_not_the_throwaway(site, scratch):
    live_without_a_file(site, NAME, 1)
    with site.no_writes(), pytest.raises(TenantryError, match="is not the one that this smoke test made"):
        ownership.destroy(scratch, ignoring_progress())


@pytest.mark.parametrize(
    ("found", "left", "fails"),
    [
        (["pvc-0123"], [], False),
        (["pvc-older"], ["pvc-older"], False),
        (["pvc-0123", "pvc-older"], ["pvc-0123", "pvc-older"], True),
    ],
)
def test_only_the_tests_own_volume_is_deleted(site, scratch, found, left, fails):
    scratch.note_claim("0123")
    leave_volumes(site, *found)
    with pytest.raises(TenantryError, match="--delete-volumes") if fails else nullcontext():
        ownership.destroy(scratch, ignoring_progress())
    assert volumes_left(site) == left


def test_without_a_claim_no_volume_is_deleted(site, scratch):
    leave_volumes(site, "pvc-older")
    ownership.destroy(scratch, ignoring_progress())
    assert volumes_left(site) == ["pvc-older"]


@pytest.mark.parametrize("what", ["record", "volume"])
def test_the_scratch_fleet_stays_while_anything_is_left(site, scratch, what):
    scratch.note_claim("0123")
    if what == "record":
        live_without_a_file(site, NAME, 1)
    else:
        leave_volumes(site, "pvc-0123")
    with pytest.raises(TenantryError, match=f"(?s)left these behind.*{what}"):
        ownership.confirm_gone(scratch, ignoring_progress())
    assert scratch.folder.exists()


def test_a_failed_check_names_its_cause_and_asks_for_the_setup_first(site):
    site.configure(bootDisks="absent")
    result = stopped(site, "--yes", expect=1)
    assert re.search(r"(?m)^check +failed .*failures: \S", result.stdout)
    assert "Correct the failures above, and run the test again" in result.stderr


def test_the_repository_of_the_hosting_image_is_hidden(site):
    hosting = {"image": "nexus:5000/bigbank/hosted:1"}
    with site.editing() as fleet:
        fleet["management"] = {"kubeconfig": {"env": "UNSET_KUBECONFIG"}, "hosting": hosting}
    found = surroundings.survey(load_fleet(site.fleet), "dc1", tools.install(print))
    assert Anonymizer(found.private_names, keep=NAME)(hosting["image"]) == "[host-1]:5000/[path-1]:1"
