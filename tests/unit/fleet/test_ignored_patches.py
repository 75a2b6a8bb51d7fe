"""Talos accepts some patches and then ignores them, so the files get a warning with the field to use."""

import pytest

from tenantry.fleet.checks.node_warnings import node_warnings
from tests.support import fleets

STATIC = {"addresses": ["127.64.1.200"]}
INSTALL = {"machine": {"install": {"disk": "/dev/vda"}}}
TAINTS = {"machine": {"nodeTaints": {"a": "b:NoSchedule"}}}
API_SERVER = {"cluster": {"apiServer": {"extraArgs": {"v": "2"}}}}
SMALL_EPHEMERAL = {"kind": "VolumeConfig", "name": "EPHEMERAL", "provisioning": {"maxSize": "10GiB"}}
HARBOR = "https://harbor.example.com/v2/hub"


def volume(match):
    return {"kind": "UserVolumeConfig", "name": "data", "provisioning": {"diskSelector": {"match": match}}}


def on_workers(*patches, **pool):
    return {"pools": {"app": {"patches": list(patches), **pool}}}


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
        {"patches": [{"machine": {"files": [{"content": "echo ${HOME}"}]}}]},
        mirror(url=HARBOR, overridePath=True),
        {"patches": [{"kind": ["a"], "endpoints": 1, "provisioning": [], "machine": "text"}]},
    ],
)
def test_what_takes_effect_gets_no_warning(tmp_path, fields):
    assert node_warnings(fleets.tenant(tmp_path, **fields)) == []
