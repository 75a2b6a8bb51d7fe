"""`management.autoscaler`: who gets an autoscaler, and what changes with its settings."""

import pytest

from tenantry.clients.kubernetes.health import expected_workloads
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import failures
from tenantry.fleet.loading.digests import fingerprint, own_fingerprint
from tenantry.fleet.plan.upgrades import KUBERNETES_MINORS
from tenantry.fleet.schema.values import Release
from tenantry.sites.controllers import controllers_of
from tests.support import fleets
from tests.support.fleets import autoscaled_tenant

POOLS = {"web": {"min": 0, "max": 3}}


def test_a_tenant_with_a_scaled_pool_is_ready_only_with_its_autoscaler(tmp_path):
    acme = autoscaled_tenant(tmp_path)
    assert "Deployment tenantry-acme/autoscaler in the management cluster" in map(
        str, expected_workloads(acme)
    )
    assert node_warnings(acme) == []


@pytest.mark.parametrize("fields", [{"ccm": False}, {"pools": {"web": {"count": 2}}}])
def test_it_takes_a_ccm_and_a_scaled_pool(tmp_path, fields):
    acme = autoscaled_tenant(tmp_path, **fields)
    assert "autoscaler" not in [each.name for each in expected_workloads(acme)]
    assert fingerprint(acme) == fingerprint(fleets.tenant(tmp_path, **{"pools": POOLS, **fields}))


def test_a_hosted_tenant_may_leave_all_its_workers_to_the_autoscaler(tmp_path):
    def warnings(acme):
        return " ".join(each.message for each in node_warnings(acme))

    assert "no workers" not in warnings(autoscaled_tenant(tmp_path, controlPlane={"hosted": True}))
    assert "no workers" in warnings(fleets.hosted_tenant(tmp_path, pools=POOLS))


def test_data_disks_in_an_autoscaled_pool_are_warned_of(tmp_path):
    pools = {"web": {**POOLS["web"], "disks": [{"name": "data", "size": "10Gi"}]}}
    (warning,) = node_warnings(autoscaled_tenant(tmp_path, {"dataDisks": ["local-lvm"]}, pools=pools))
    assert (warning.field, "these disks with it" in warning.message) == ("pools.web.disks", True)


def test_the_warning_says_why_only_scale_scales_a_pool(tmp_path):
    for acme, reason in [
        (fleets.tenant(tmp_path, pools=POOLS), "has no `management.autoscaler`"),
        (fleets.tenant(tmp_path, top={"management": None}, pools=POOLS), "has no `management`,"),
        (autoscaled_tenant(tmp_path, ccm=False), "needs the CCM"),
    ]:
        (warning,) = node_warnings(acme)
        assert reason in warning.message


@pytest.mark.parametrize(
    "change",
    [
        {"address": "127.0.0.2:8471"},
        {"image": "mirror.example.com:5000/cluster-autoscaler"},
        {"tags": {"1.34": "v1.34.0"}},
        {"scanInterval": "3s"},
        {"scaleDownUnneededTime": "1m"},
        {"scaleDownDelayAfterAdd": "1m"},
        {"maxNodeProvisionTime": "1h"},
        {"memory": "1Gi"},
        {"nodeSelector": {"infra": "yes"}},
        {"tolerations": [{"key": "infra", "effect": "NoSchedule"}]},
    ],
)
def test_each_setting_is_a_fleet_wide_change_of_those_who_use_it(tmp_path, change):
    before, after = (
        autoscaled_tenant(tmp_path, autoscaler=each, kubernetes="1.34.3") for each in ({}, change)
    )
    assert fingerprint(before) != fingerprint(after)
    assert own_fingerprint(before) == own_fingerprint(after)


def test_the_image_follows_the_tenants_minor(tmp_path):
    plain = autoscaled_tenant(tmp_path, kubernetes="1.34.3")
    pinned = autoscaled_tenant(tmp_path, autoscaler={"tags": {"1.33": "mine"}}, kubernetes="1.34.3")
    assert fingerprint(plain) == fingerprint(pinned)
    assert pinned.autoscaler.image_for(Release(1, 33, 2)).endswith("/cluster-autoscaler:mine")
    for minor in {*(each for minors in KUBERNETES_MINORS.values() for each in minors), 99}:
        assert f"/cluster-autoscaler:v1.{minor}." in plain.autoscaler.image_for(Release(1, minor, 0))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"address": "tenantry.example.com"}, "with a port"),
        ({"address": "https://tenantry.example.com:8471"}, "with a port"),
        ({"address": "tenantry.example.com:70000"}, "with a port"),
        ({"address": "10.0.0.300:8471"}, "not an IPv4 address"),
        ({"address": "0.0.0.0:8471"}, "where pods reach it"),
        ({"address": "tenantry:8471"}, "whole domain"),
        ({"address": "tenantry.tenantry.svc:8471"}, "whole domain"),
        ({"image": "example.com/cluster-autoscaler:v1.34.0"}, "without a tag"),
        ({"tags": {"1.34.1": "v1.34.0"}}, "a minor version"),
        ({"scanInterval": 10}, "a time with a unit"),
    ],
)
def test_a_faulty_setting_is_named(tmp_path, settings, words):
    with pytest.raises(FileError, match=rf"management\.autoscaler.*{words}"):
        autoscaled_tenant(tmp_path, autoscaler=settings)


def test_no_add_on_takes_the_name_of_its_release(tmp_path):
    add_on = {"manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]}
    with pytest.raises(FileError, match="own releases has this name"):
        autoscaled_tenant(tmp_path, addOns={"tenantry-autoscaler": add_on})


def test_only_its_last_loops_are_read_so_that_a_failure_which_has_passed_is_none(tmp_path):
    controllers = controllers_of(autoscaled_tenant(tmp_path))
    assert controllers.log_seconds == {controllers.workloads[-1]: 30}


def test_its_log_is_judged_for_the_controller_and_not_for_the_site(tmp_path):
    controllers = controllers_of(autoscaled_tenant(tmp_path))
    ccm, *_, autoscaler = controllers.workloads
    refused = "Failed to refresh cloud provider config: dial tcp 127.0.0.1:8471: connection refused"
    assert failures([controllers.judge_log(autoscaler, ["Starting main loop"])]) == []
    assert "--listen-autoscalers" in controllers.judge_log(autoscaler, [refused]).message
    assert "autoscaler" not in controllers.judge_log(ccm, []).message
