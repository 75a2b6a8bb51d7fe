from dataclasses import replace

import pytest
import yaml

from tenantry.automation.smoke_test import throwaway
from tenantry.automation.smoke_test.procedure import Step
from tenantry.automation.smoke_test.throwaway import Request
from tenantry.automation.smoke_test.verification import resize_problems, version_problems
from tenantry.automation.smoke_test.versions import Versions, to_start_on
from tenantry.fleet.errors import InputError
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB, parse_release
from tests.support import fleets

REQUEST = Request("smoke-test", "dc1", None, None, None, "busybox", 60, keep=False)


def versions(text):
    return Versions(*map(parse_release, text.split()))


def plan(folder, live_ids=(), top=None, site=None, **asked):
    fleet = load_fleet(fleets.write(folder, site=site, **(top or {})))
    return throwaway.plan(fleet, replace(REQUEST, **asked), live_ids)


@pytest.mark.parametrize(
    ("wanted", "start"),
    [
        ("1.12.6 1.34.3", "1.12.5 1.33.4"),
        ("1.13.0 1.36.1", "1.12.6 1.35.4"),
        ("1.13.2 1.31.7", "1.13.1 1.31.6"),
        ("1.12.0 1.30.0", "1.12.0 1.30.0"),
    ],
)
def test_it_starts_on_older_versions_that_go_together(wanted, start):
    assert to_start_on(versions(wanted), None, None) == versions(start)


@pytest.mark.parametrize(("talos", "kubernetes"), [("1.12.7", None), (None, "1.32.9"), (None, "1.35.0")])
def test_a_version_that_cannot_be_upgraded_to_the_fleets_is_refused(talos, kubernetes):
    chosen = (each and parse_release(each) for each in (talos, kubernetes))
    with pytest.raises(InputError, match=f"--from-.* {talos or kubernetes} cannot be upgraded"):
        to_start_on(versions("1.12.6 1.34.3"), *chosen)


def test_each_step_changes_one_thing_in_the_file(tmp_path):
    tenant = plan(tmp_path)
    files = {step: yaml.safe_load(tenant.file_for(step)) for step in Step}
    changed = {
        step: [key for key, value in files[step].items() if files[before][key] != value]
        for before, step in zip(Step, list(Step)[1:], strict=False)
    }
    assert {step: keys for step, keys in changed.items() if keys} == {
        "resize": ["pools"],
        "upgrade-talos": ["talos"],
        "upgrade-kubernetes": ["kubernetes"],
    }
    assert (files["destroy"]["talos"], files["destroy"]["kubernetes"]) == ("1.12.6", "1.34.3")
    assert tenant.skipped == {}


def test_its_id_is_free_in_the_files_and_on_the_site(tmp_path):
    assert plan(tmp_path).id == 2
    assert plan(tmp_path, live_ids={1, 2, 7}).id == 8
    assert plan(tmp_path, id=40).id == 40


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "acme"}, "has a tenant acme"),
        ({"id": 1}, "would be shared with .*acme.yaml"),
        ({"top": {"runner": {"destroy": ["smoke-test"]}}}, "a controller would delete it"),
        # The first file fits this quota, and the resized one does not.
        ({"site": {"quota": {"cpu": 3}}}, "quota"),
        ({"from_talos": parse_release("1.11.5")}, "Talos 1.11.5 is not supported"),
    ],
)
def test_a_tenant_that_does_not_fit_the_fleet_is_refused(tmp_path, options, words):
    with pytest.raises(InputError, match=words) as refusal:
        plan(tmp_path, **options)
    assert "smoke-test.yaml" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"top": {"management": None}}, "no management cluster"),
        ({"top": {"defaults": {"csi": False}}}, "`defaults` switch the CSI driver off"),
        ({"site": {"volumes": None}}, "site dc1 has no `volumes`"),
    ],
)
def test_without_a_csi_driver_the_volume_is_left_out(tmp_path, options, reason):
    tenant = plan(tmp_path, **options)
    assert list(tenant.skipped) == [Step.VOLUME]
    assert reason in tenant.skipped[Step.VOLUME]
    assert reason in tenant.announcement(keep=False)
    assert "attach a volume" not in tenant.announcement(keep=False)


def test_the_fleets_own_version_leaves_the_upgrade_out(tmp_path):
    assert list(plan(tmp_path, from_talos=parse_release("1.12.6")).skipped) == [Step.UPGRADE_TALOS]


def test_an_upgrade_counts_only_if_every_node_reports_it():
    new = NodeState(True, "", "", {}, frozenset(), os_image="Talos (v1.12.6)", kubelet="v1.34.3")
    nodes = {
        "new": new,
        "old-talos": replace(new, os_image="Talos (v1.12.5)"),
        "old-kubelet": replace(new, kubelet="v1.33.4"),
        "unready": replace(new, ready=False),
    }
    problems = version_problems([*nodes, "absent"], nodes, versions("1.12.6 1.34.3"))
    assert [each.split()[1] for each in problems] == ["old-talos", "old-kubelet", "unready", "absent"]


def test_a_resize_counts_only_if_the_node_has_grown():
    before, wanted = Size(1, 2 * GIB - 9, 14 * GIB), Size(2, 3 * GIB, 20 * GIB)
    assert resize_problems(before, Size(2, 3 * GIB - 9, 18 * GIB), wanted) == []
    assert [each.split()[2] for each in resize_problems(before, before, wanted)] == ["CPU", "memory", "disk"]


def test_a_site_with_server_types_may_give_more_cpus_than_were_asked_for_but_not_fewer():
    before, wanted = Size(2, 4 * GIB, 40 * GIB), Size(4, 8 * GIB, 80 * GIB)
    larger, smaller = Size(8, 16 * GIB, 160 * GIB), Size(3, 8 * GIB, 80 * GIB)
    assert resize_problems(before, larger, wanted, at_least=True) == []
    assert len(resize_problems(before, larger, wanted)) == 1
    assert len(resize_problems(before, smaller, wanted, at_least=True)) == 1


def test_a_hosted_throwaway_has_only_its_worker_and_needs_the_grant(tmp_path):
    management = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}, "hosting": fleets.HOSTING}

    made = plan(tmp_path, top={"management": management}, hosted=True)

    assert yaml.safe_load(made.file_for(Step.CREATE))["controlPlane"]["hosted"]
    assert "a control plane in the management cluster, and a worker" in made.announcement(keep=False)
    with pytest.raises(InputError, match=r"management\.hosting"):
        plan(tmp_path, hosted=True)
