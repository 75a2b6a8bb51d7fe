"""Outside its window a tenant grows and gets a new secret, and no node is rebooted until `--now`."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

OLD, NEW = "Talos (v1.12.6)", "Talos (v1.13.2)"


@pytest.mark.long
@pytest.mark.minutes(6)
def test_disruptive_changes_wait_for_the_window_and_the_rest_do_not(site):
    day = datetime.now(UTC) + timedelta(days=3)
    records, secret = site.root / "window-records", site.root / "window-secret"
    secret.write_text("planted-first-0123456789")
    with site.editing() as fleet:
        fleet["runner"] = {"folder": str(records)}
        fleet.setdefault("defaults", {})["kubernetes"] = "1.34.4"
        fleet["secrets"] = {"token": {"file": str(secret), "tenants": ["acme"]}}
    patches = [{"machine": {"env": {"TOKEN": {"$secret": "token"}}}}]
    fields = {"id": 1, "ccm": False, "kubernetes": "1.34.3", "tags": {"owner": "pay ments"}}
    site.write_tenant("acme", **fields, pools={"general": {"count": 1, "patches": patches}})
    site.tenantry("up")
    assert "in_force" not in site.exported_state("acme")
    with site.editing() as fleet:
        fleet["runner"]["windows"] = [f"{day:%a} 02:00-05:00 UTC"]
    # Pulumi keeps a new input even of a resource that it does not update.
    assert "acme: ready (no changes" in site.tenantry("up").stdout
    assert "in_force" in site.exported_state("acme")
    acme = site.cluster("acme")
    boots = node_info(acme, "bootID")

    general = {"count": 2, "memory": "6Gi", "patches": patches}
    site.write_tenant("acme", **fields, talos="1.13.2", pools={"general": general})
    secret.write_text("planted-second-0123456789")
    preview = site.tenantry("preview").stdout
    assert f"this waits until {day:%a %Y-%m-%d} 02:00 UTC:\n    talos: from 1.12.6 to 1.13.2" in preview
    assert "Held back by a pin:\n  acme: " in preview
    assert "acme: awaiting a window" in site.tenantry("up").stdout
    assert list(node_info(acme, "osImage").values()) == [OLD] * 3
    assert {int(vm["memory"]) for vm in site.vms("acme").values()} == {4096}
    assert site.tenantry("drift", "--refresh", "--check").stdout == "acme: no drift\n"

    shutil.rmtree(records)
    site.tenantry("up", "--refresh")
    (view,) = json.loads(site.tenantry("status", "--json").stdout)["tenants"]
    assert (view["state"], view["tags"]) == ("Ready", fields["tags"])
    assert view["waiting"]["changes"] == [
        "talos: from 1.12.6 to 1.13.2",
        "pools.general.memory: from 4Gi to 6Gi",
        "a reboot of acme-general-1",
    ]
    assert boots.items() <= node_info(acme, "bootID").items()
    assert 'tags: owner="pay ments"' in site.tenantry("audit", expect=None).stdout

    assert "acme: ready" in site.tenantry("up", "--now").stdout
    assert list(node_info(acme, "osImage").values()) == [NEW] * 3
    assert site.tenantry("preview", "acme").stdout == "acme: no changes\n"
    # The settings in force are now the new ones, so a run outside the window undoes nothing.
    assert "acme: ready (no changes" in site.tenantry("up", "--force").stdout
    assert "planted-" not in site.exported_state("acme") + "".join(site.transcript)


def node_info(cluster, key):
    return {name: node["status"]["nodeInfo"][key] for name, node in cluster.nodes().items()}
