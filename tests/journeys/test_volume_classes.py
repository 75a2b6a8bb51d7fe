"""A tenant with a chosen VIP has its volume classes changed while it is live, through the real engine."""

import json

import pytest

from tests.support.site import eventually, manifest

pytestmark = pytest.mark.long

FAST = "tenantry-acme.fast"


def offer(site, **classes):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["volumeClasses"] = {
            name: {"type": "dir", "path": path} for name, path in classes.items()
        }


def classes_in(cluster):
    return {each["metadata"]["name"]: each["parameters"]["storage"] for each in cluster.get("storageclasses")}


@pytest.mark.minutes(5)
def test_a_class_is_added_used_recovered_and_taken_away(site):
    with site.editing() as fleet:
        chosen = {"gateway": site.address(1, 254), "vip": site.address(1, 100)}
        fleet["sites"]["dc1"]["tenants"] = {"acme": {"network": chosen}}
    offer(site, slow="/srv/slow/{tenant}")
    site.write_tenant("acme", id=1)
    site.tenantry("up")
    acme = site.cluster("acme")
    assert f"https://{chosen['vip']}:6443" in acme.kubeconfig.read_text()

    offer(site, fast="/srv/fast/{tenant}")
    changes = site.changes("up")
    assert {f"create Storage {FAST}", "delete Storage tenantry-acme.slow"} <= {*changes}
    assert not [each for each in changes if " VM " in each or " Rollout " in each]
    assert classes_in(acme) == {"proxmox": "tenantry-acme", "fast": FAST}

    a_claim_of_the_class_gets_a_volume_in_its_store(site, acme)
    a_lost_state_is_rebuilt_with_the_class(site)
    assert [each for each in site.findings("audit", expect=0) if each[0] == "failed"] == []

    offer(site)
    with site.no_writes():
        assert "volume class fast cannot be taken away" in site.tenantry("up", expect=1).stderr
    destroyed = site.tenantry("destroy", "acme", "--yes")
    assert "in directory /srv/fast/acme" in destroyed.stdout + destroyed.stderr
    assert [each["storage"] for each in site.admin("GET", "/storage") if "acme" in each["storage"]] == []


def a_claim_of_the_class_gets_a_volume_in_its_store(site, acme):
    size = {"requests": {"storage": "1Gi"}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": size, "storageClassName": "fast"}
    pod = {
        "containers": [{"name": "app", "image": "example.com/app"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    acme.apply(manifest("PersistentVolumeClaim", "data", claim), manifest("Pod", "data", pod))
    acme.kubectl("wait", "pod/data", "--for=condition=Ready", "--timeout=240s")
    assert (len(eventually(lambda: site.volumes(FAST))), site.volumes("tenantry-acme")) == (1, [])


def a_lost_state_is_rebuilt_with_the_class(site):
    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    with site.no_writes():
        (result,) = json.loads(site.tenantry("recover", "acme", "--json").stdout)["tenants"]
    assert result["warnings"] == []
    assert site.changes("preview", "--refresh") == []
