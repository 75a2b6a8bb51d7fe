"""Talos accepts some patches and then ignores them, so the files get a warning with the field to use."""

import pytest

from tenantry.fleet.checks.node_warnings import node_warnings
from tests.support import composed, fleets

STATIC = {"addresses": ["127.64.1.200"]}
INSTALL = {"machine": {"install": {"disk": "/dev/vda"}}}
TAINTS = {"machine": {"nodeTaints": {"a": "b:NoSchedule"}}}
API_SERVER = {"cluster": {"apiServer": {"extraArgs": {"v": "2"}}}}
EPHEMERAL = {"kind": "VolumeConfig", "name": "EPHEMERAL"}
SMALL_EPHEMERAL = EPHEMERAL | {"provisioning": {"maxSize": "10GiB"}}
LARGE_EPHEMERAL = EPHEMERAL | {"provisioning": {"minSize": "10GiB"}}
OLD_COMMAND_LINE = {"machine": {"install": {"grubUseUKICmdline": False}}}
IMPORTED_COMMAND_LINE = {"machine": {"install": {"grubUseUKICmdline": {"$patch": "delete"}}}}
HARBOR = "https://harbor.example.com/v2/hub"


def volume(match):
    return {"kind": "UserVolumeConfig", "name": "data", "provisioning": {"diskSelector": {"match": match}}}


def on_workers(*patches, **pool):
    return {"pools": {"app": {"patches": list(patches), **pool}}}


def on_all(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return {"patches": [value]}


def old_mirror(**fields):
    return on_all("machine.registries.mirrors", {"docker.io": {"endpoints": [HARBOR], **fields}})


def file(path, op):
    return on_all("machine.files", [{"path": path, "op": op, "content": "a"}])


def mirror(**endpoint):
    return {"patches": [{"kind": "RegistryMirrorConfig", "name": "docker.io", "endpoints": [endpoint]}]}


@pytest.mark.parametrize(
    ("fields", "line", "words"),
    [
        (on_workers({"machine": {"install": {"extraKernelArgs": ["a"]}}}), "extraKernelArgs", "`kernelArgs`"),
        (
            on_workers({"machine": {"install": {"extensions": [{"image": "a"}]}}}),
            "extensions",
            "`extensions`",
        ),
        ({"patches": [{"cluster": {"allowSchedulingOnMasters": True}}]}, "OnMasters", "schedulable"),
        ({"patches": [INSTALL]}, "disk", "installed image"),
        (on_workers(API_SERVER), "apiServer", "`controlPlane.patches`"),
        ({"patches": [TAINTS], "pools": {"app": {}}}, "nodeTaints", "`taints`"),
        ({"cni": "cilium", "patches": [{"cluster": {"proxy": {"mode": "ipvs"}}}]}, "proxy", "cilium.values"),
        (on_workers(volume("!system_disk")), "diskSelector", "no spare disk"),
        (on_workers(volume("system_disk")), "diskSelector", "EPHEMERAL fills"),
        (on_workers({"machine": {"disks": [{"device": "/dev/sdb"}]}}), "disks", "`disks`"),
        (on_workers({"kind": "RegistryAuthConfig", "password": "${HUB}"}), "password", "expands ${HUB}"),
        (mirror(url=HARBOR), "url", "overridePath"),
        (
            {
                "registryMirrors": {"docker.io": [HARBOR]},
                "patches": [{"machine": {"registries": {"mirrors": {"docker.io": {"skipFallback": True}}}}}],
            },
            "docker.io",
            "`registryMirrors`",
        ),
        (old_mirror(), "endpoints", "overridePath"),
        (on_all("cluster.allowSchedulingOnMasters", False), "OnMasters", "schedulable"),
        (on_all("machine.features.rbac", False), "rbac", "ignores"),
        (on_all("cluster.apiServer.admissionControl", []), "admissionControl", "{$patch: delete}"),
        (on_all("machine.features.kubePrism", None), "kubePrism", "{$patch: delete}"),
        (on_all("machine.kubelet.nodeIP.validSubnets", ["10.65.0.0/16"]), "validSubnets", "own address"),
        (on_all("machine.kubelet.extraArgs.register-with-taints", "a=b:NoSchedule"), "taints", "`taints`"),
        (on_all("machine.kubelet.extraArgs.node-labels", "a=b"), "node-labels", "`labels`"),
        (on_all("machine.kubelet.extraConfig.staticPodURL", "http://a"), "staticPodURL", "`machine.pods`"),
        ({"cni": "cilium", **on_all("cluster.proxy", {"disabled": True, "mode": "ipvs"})}, "proxy", "Cilium"),
        (on_workers(IMPORTED_COMMAND_LINE, kernelArgs=["quiet"]), "grubUseUKICmdline", "`kernelArgs`"),
        (on_workers(OLD_COMMAND_LINE, kernelArgs=["quiet"]), "grubUseUKICmdline", "`kernelArgs`"),
        (on_workers({"kind": "Layer2VIPConfig", "name": "127.64.1.9"}), "kind", "only a control-plane node"),
        (on_workers(SMALL_EPHEMERAL, volume("disk.transport == 'nvme'")), "diskSelector", "no spare disk"),
        (on_workers(SMALL_EPHEMERAL, volume('disk.dev_path == "/dev/sdb"')), "diskSelector", "no spare disk"),
        (on_workers(SMALL_EPHEMERAL, volume("true") | {"volumeType": "disk"}), "diskSelector", "no spare"),
        (on_workers(LARGE_EPHEMERAL, volume("system_disk")), "diskSelector", "EPHEMERAL fills"),
        (on_workers(volume("!system_disk") | EPHEMERAL), "diskSelector", "never ends its boot"),
        (file("/etc/motd", "create"), "path", "below /var"),
        (file("/var/motd", "replace"), "op", "create, overwrite or append"),
    ],
)
def test_what_would_be_ignored_is_named_by_its_line(tmp_path, fields, line, words):
    (found,) = node_warnings(fleets.tenant(tmp_path, **fields))
    assert words in found.message
    assert f"{line}:" in found.file.read_text().splitlines()[found.line - 1]


@pytest.mark.parametrize(
    "fields",
    [
        on_workers(INSTALL, volume("!system_disk"), **STATIC),
        {"top": {"defaults": {"patches": [INSTALL]}}},
        {"patches": [API_SERVER], "pools": {"app": {}}},
        {"controlPlane": {"patches": [TAINTS]}, "pools": {"app": {}}},
        on_workers(SMALL_EPHEMERAL, volume("system_disk")),
        on_workers({"cluster": {"apiServer": {"$patch": "delete"}}}),
        {"cni": "cilium", "patches": [{"cluster": {"proxy": {"disabled": False, "mode": "ipvs"}}}]},
        on_all("machine.files", [{"path": "/var/a", "op": "create", "content": "echo ${HOME}"}]),
        file("/etc/cri/conf.d/20-customization.part", "create"),
        file("/etc/kubernetes/manifests/a.yaml", "create"),
        file("/etc/nfsmount.conf", "overwrite"),
        old_mirror(overridePath=True),
        on_all("machine.features.rbac", True),
        on_all("machine.install.extraKernelArgs", []),
        on_all("machine.kubelet.nodeIP.validSubnets", ["fd00::/8"]),
        on_all("cluster.apiServer.admissionControl", {"$patch": "delete"}),
        {"cni": "cilium", **on_all("cluster.proxy.disabled", True)},
        on_workers(OLD_COMMAND_LINE),
        on_workers(OLD_COMMAND_LINE, kernelArgs=["quiet"], machine="q35", bios="ovmf"),
        on_workers(IMPORTED_COMMAND_LINE, {"machine": {"install": {"extraKernelArgs": ["a"]}}}, **STATIC),
        on_workers(EPHEMERAL | {"provisioning": {"grow": False}}, volume("system_disk")),
        on_workers(volume("system_disk") | EPHEMERAL),
        mirror(url=HARBOR, overridePath=True),
        {"patches": [{"kind": ["a"], "endpoints": 1, "provisioning": [], "machine": "text"}]},
    ],
)
def test_what_takes_effect_gets_no_warning(tmp_path, fields):
    assert node_warnings(fleets.tenant(tmp_path, **fields)) == []


def test_a_login_is_overridden_under_the_host_that_is_dialled(tmp_path):
    login = {"username": "me", "password": {"$secret": "hub"}}
    tenant = fleets.tenant(
        tmp_path,
        top={"secrets": {"hub": {"env": "HUB", "tenants": "all"}}},
        registries={"docker.io": login},
        **on_all("machine.registries.config", {"registry-1.docker.io": {"auth": login}}),
    )
    (found,) = node_warnings(tenant)
    assert "login in `registries`" in found.message


@pytest.mark.parametrize(
    ("written", "sent"), [("1.30", "1.3"), ("0755", "493"), ("0x1f", "31"), ("1.5", None), ("'1.30'", None)]
)
def test_a_number_that_would_reach_the_node_as_another_text_is_named(tmp_path, written, sent):
    patch = f"machine: {{nodeLabels: {{a: {written}}}, files: [{{op: append, permissions: 0o644}}]}}"
    warnings = composed.shown(tmp_path, node_warnings(composed.acme(tmp_path, f"patches:\n- {patch}")))
    expected = f"tenants/acme.yaml:4: patches[0].machine.nodeLabels.a: the node gets {sent}; quote this"
    assert warnings == ([expected] if sent else [])
