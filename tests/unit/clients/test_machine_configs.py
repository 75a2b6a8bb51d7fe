"""The real talosctl generates each config, and validates it strictly."""

import json
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

import pytest
import yaml

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.patch_validation import _THROWAWAY_CONTRACT, validate_patches
from tenantry.fleet.errors import FileError
from tenantry.fleet.plan.machine_config import patches
from tests.support import fleets

GOOD, BAD = {"machine": {"sysctls": {"a": "1"}}}, {"machine": {"sysctl": {}}}
TRICKY = "a: b\n# {{ $(c) }} é \\ \"'"


@pytest.fixture(scope="module")
def secrets(programs):
    return new_secrets("v1.12")


def configs(secrets, tenant, edit=lambda cluster: cluster):
    cluster = edit(fleets.plan(tenant).cluster)
    generator, found = Generator(secrets, "acme", cluster.endpoint, cluster.contract, "1.34.3"), {}
    for machine in cluster.machines:
        text = generator.machine_config(
            machine.name,
            patches(cluster, machine),
            control_plane=machine.is_control_plane,
            platform=machine.platform,
        )
        found[machine.pool] = {
            document.get("kind", "main"): document for document in yaml.safe_load_all(text)
        }
    return found


@pytest.fixture(scope="module")
def full(secrets, tmp_path_factory):
    worker = {
        "labels": {"example.com/on": "off"},
        "annotations": {"example.com/note": TRICKY},
        "taints": ["example.com/gpu=true:NoSchedule"],
        "patches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}],
    }
    tenant = fleets.tenant(
        tmp_path_factory.mktemp("full"),
        top={
            "defaults": {
                "ntp": ["ntp.example.com"],
                "patches": [{"machine": {"sysctls": {"fs.file-max": "9"}}}],
            }
        },
        controlPlane={"taints": ["example.com/cp:NoExecute"]},
        pools={"app": worker, "metal": {"addresses": ["127.64.1.200"]}},
        dns=["192.0.2.53"],
        proxy={"https": "http://proxy.example.com:3128", "noProxy": [".example.com"]},
        registryMirrors={"docker.io": ["https://mirror.example.com"]},
        extensions=["siderolabs/qemu-guest-agent"],
        endpointNames=["k8s.example.com"],
    )
    return configs(secrets, tenant)


def test_settings_reach_every_node(full):
    for config in full.values():
        assert config["ResolverConfig"]["nameservers"] == [{"address": "192.0.2.53"}]
        assert config["TimeSyncConfig"]["ntp"]["servers"] == ["ntp.example.com"]
        assert config["RegistryMirrorConfig"]["endpoints"] == [{"url": "https://mirror.example.com"}]
        machine = config["main"]["machine"]
        assert machine["env"]["https_proxy"] == "http://proxy.example.com:3128"
        assert {"127.64.1.0/24", "10.96.0.0/12", ".example.com"} <= set(machine["env"]["no_proxy"].split(","))
        assert machine["sysctls"]["fs.file-max"] == "9"


def test_the_guest_agent_goes_to_the_vms_and_not_to_the_static_machines_beside_them(full):
    images = {pool: config["main"]["machine"]["install"]["image"] for pool, config in full.items()}
    schematics = {pool: image.partition("-installer/")[2][:8] for pool, image in images.items()}
    assert schematics == {"cp": "ce4c9805", "app": "ce4c9805", "metal": "37656798"}


def test_a_pools_settings_reach_it_alone_and_stay_text(full):
    machine = full["app"]["main"]["machine"]
    assert (machine["nodeLabels"], machine["nodeAnnotations"]) == (
        {"example.com/on": "off"},
        {"example.com/note": TRICKY},
    )
    assert machine["kubelet"]["extraConfig"]["registerWithTaints"][0]["key"] == "example.com/gpu"
    assert [
        pool for pool, config in full.items() if "vm.swappiness" in config["main"]["machine"]["sysctls"]
    ] == ["app"]
    assert full["cp"]["main"]["machine"]["nodeTaints"] == {"example.com/cp": ":NoExecute"}


def test_endpoint_names_are_in_both_lists(full):
    main = full["cp"]["main"]
    assert (
        main["machine"]["certSANs"]
        == main["cluster"]["apiServer"]["certSANs"]
        == ["127.64.1.2", "k8s.example.com"]
    )


def test_only_the_control_plane_has_the_vip_and_the_ca_keys(full):
    assert [pool for pool, config in full.items() if "Layer2VIPConfig" in config] == ["cp"]
    assert [pool for pool, config in full.items() if config["main"]["cluster"]["ca"]["key"]] == ["cp"]


@pytest.mark.parametrize(
    ("defaults", "own", "place"),
    [
        ([GOOD, BAD], [GOOD], r"fleet.yaml:\d+: defaults.patches\[1\]"),
        ([GOOD], [BAD, GOOD], r"acme.yaml:4: patches\[0\]"),
    ],
)
def test_a_patch_that_talos_refuses_is_traced_to_its_line(programs, tmp_path, defaults, own, place):
    tenant = fleets.tenant(tmp_path, top={"defaults": {"patches": defaults}}, patches=own)
    with pytest.raises(FileError, match=f"{place}: Talos refuses this patch: .*unknown keys"):
        validate_patches(fleets.plan(tenant).cluster)


def test_a_kubelet_is_external_exactly_when_a_ccm_will_clear_its_taint(full, secrets, tmp_path):
    def external(found):
        return [
            pool for pool, config in found.items() if "externalCloudProvider" in config["main"]["cluster"]
        ]

    assert external(full) == ["cp", "app"]
    assert external(configs(secrets, fleets.tenant(tmp_path, ccm=False))) == []
    assert external(configs(secrets, fleets.tenant(tmp_path, top={"management": None}))) == []


FACTORY, HOST, MIRROR = (
    "http://images.example.com:8080",
    "images.example.com:8080",
    "https://mirror.example.com",
)


@pytest.mark.parametrize(
    ("factory", "mirrors", "tried"),
    [
        (f"https://{HOST}", {}, None),
        (FACTORY, {}, [FACTORY]),
        (f"https://{HOST}/talos", {}, [f"https://{HOST}/talos"]),
        (FACTORY, {"*": [MIRROR]}, [MIRROR, FACTORY]),
        (FACTORY, {HOST: [MIRROR]}, [MIRROR]),
    ],
)
def test_nodes_are_told_how_to_reach_an_unusual_image_factory(tmp_path, factory, mirrors, tried):
    cluster = fleets.plan(fleets.tenant(tmp_path, {"imageFactory": factory}, registryMirrors=mirrors)).cluster
    documents = map(json.loads, patches(cluster, cluster.machines[0]))
    found = [[each["url"] for each in d["endpoints"]] for d in documents if d.get("name") == HOST]
    assert found == ([tried] if tried else [])


@pytest.mark.parametrize(
    "patch",
    [
        {"machine": {"registries": {"mirrors": {HOST: {"endpoints": [FACTORY]}}}}},
        {
            "apiVersion": "v1alpha1",
            "kind": "RegistryMirrorConfig",
            "name": HOST,
            "endpoints": [{"url": FACTORY}],
        },
    ],
)
def test_a_patch_that_names_the_image_factorys_mirror_itself_is_accepted(secrets, tmp_path, patch):
    found = configs(secrets, fleets.tenant(tmp_path, {"imageFactory": FACTORY}, patches=[patch]))
    assert {"url": FACTORY} in found["cp"]["RegistryMirrorConfig"]["endpoints"]


def test_only_a_mirror_whose_path_has_the_api_inside_it_overrides_the_path(secrets, tmp_path):
    urls = [f"{MIRROR}/v2/hub-proxy", f"{MIRROR}/repository/hub", f"{MIRROR}/v2", "https://v2/hub"]
    found = configs(secrets, fleets.tenant(tmp_path, registryMirrors={"docker.io": urls}))
    endpoints = found["cp"]["RegistryMirrorConfig"]["endpoints"]
    assert endpoints == [{"url": urls[0], "overridePath": True}, *({"url": url} for url in urls[1:])]


def test_a_login_is_kept_under_the_host_that_is_dialled(tmp_path):
    login = {"username": "puller", "password": {"$secret": "hub"}}
    top = {
        "secrets": {"hub": {"env": "HUB", "tenants": "all"}},
        "defaults": {"registries": {"docker.io": login}},
    }
    cluster = fleets.plan(fleets.tenant(tmp_path, top=top, registries={HOST: login})).cluster
    documents = map(json.loads, patches(cluster, cluster.machines[0]))
    logins = {
        each["name"]: each["password"] for each in documents if each.get("kind") == "RegistryAuthConfig"
    }
    assert logins == dict.fromkeys([HOST, "registry-1.docker.io"], login["password"])


def test_a_cloud_node_works_on_its_private_address_and_has_no_vip(secrets, tmp_path):
    def on_a_cloud(cluster):
        (member,) = cluster.machines
        server = replace(
            member, link=None, private_address=member.address, private_link="eth2", platform="hcloud"
        )
        meshed = replace(cluster, machines=(server,), discovery="https://127.0.0.9", uses_kubespan=True)
        return meshed.with_addresses(IPv4Address("127.9.0.1"), {member.name: IPv4Address("127.9.0.2")})

    config = configs(secrets, fleets.tenant(tmp_path), on_a_cloud)["cp"]
    machine, cluster = config["main"]["machine"], config["main"]["cluster"]
    assert "Layer2VIPConfig" not in config
    assert machine["kubelet"]["nodeIP"]["validSubnets"] == ["127.64.1.3/32"]
    assert "127.9.0.1" in {*machine["certSANs"]} & {*cluster["apiServer"]["certSANs"]}
    assert cluster["network"]["cni"]["flannel"]["extraArgs"] == ["--iface-can-reach=127.64.1.1"]
    assert machine["network"]["kubespan"] == {"enabled": True, "mtu": 1370}
    assert config["DHCPv4Config"]["name"] == "eth2"
    assert cluster["proxy"]["extraArgs"] == {"nodeport-addresses": "0.0.0.0/0"}
    assert cluster["discovery"]["registries"]["service"]["endpoint"] == "https://127.0.0.9"


def behind_nat(cluster, address="127.9.0.1", **fields):
    def server(machine):
        return replace(
            machine,
            link=None,
            private_address=machine.address,
            private_link="eth0",
            platform="openstack",
            is_behind_nat=True,
        )

    hidden = replace(cluster, machines=tuple(map(server, cluster.machines)), **fields)
    return hidden.with_addresses(
        IPv4Address("127.9.0.1"), {each.name: IPv4Address(address) for each in cluster.machines}
    )


def test_behind_a_balancer_both_certificates_have_the_public_address(secrets, tmp_path):
    config = configs(secrets, fleets.tenant(tmp_path), behind_nat)["cp"]
    machine, cluster = config["main"]["machine"], config["main"]["cluster"]
    assert machine["certSANs"] == cluster["apiServer"]["certSANs"] == ["127.9.0.1"]
    assert machine["kubelet"]["nodeIP"]["validSubnets"] == ["127.64.1.3/32"]
    assert not {"Layer2VIPConfig", "LinkConfig"} & config.keys()
    assert "cni" not in cluster["network"] and "extraArgs" not in cluster["proxy"]


def test_a_private_vip_is_held_on_the_leased_link_and_a_nodes_floating_address_is_covered(secrets, tmp_path):
    edit = partial(behind_nat, address="127.9.0.2", private_vip=IPv4Address("127.64.1.2"))
    config = configs(secrets, fleets.tenant(tmp_path), edit)["cp"]
    vip, main = config["Layer2VIPConfig"], config["main"]
    assert (vip["name"], vip["link"], config["DHCPv4Config"]["name"]) == ("127.64.1.2", "eth0", "eth0")
    names = {"127.9.0.1", "127.9.0.2", "127.64.1.2"}
    assert {*main["machine"]["certSANs"]} == {*main["cluster"]["apiServer"]["certSANs"]} == names


def test_a_sites_own_services_are_hidden_by_neither_the_tenants_resolvers_nor_its_proxy(secrets, tmp_path):
    tenant = fleets.tenant(tmp_path, dns=["192.0.2.53"], proxy={"http": "http://192.0.2.80:3128"})
    edit = partial(
        behind_nat,
        static_hosts={"data-server.": IPv4Address("127.64.1.1")},
        unproxied_hosts=("169.254.169.254",),
    )
    config = configs(secrets, tenant, edit)["cp"]
    hosts = config["StaticHostConfig"]
    assert (hosts["name"], hosts["hostnames"]) == ("127.64.1.1", ["data-server."])
    assert config["ResolverConfig"]["nameservers"] == [{"address": "192.0.2.53"}]
    assert {"data-server.", "169.254.169.254"} <= {*config["main"]["machine"]["env"]["no_proxy"].split(",")}


@pytest.mark.parametrize("control_plane", [True, False])
def test_the_quick_secrets_that_patches_are_checked_with_give_a_config_of_the_same_form(
    programs, control_plane
):
    def form(contract):
        generator = Generator(new_secrets(contract), "acme", "https://127.0.0.1:6443", "v1.12", "1.34.3")
        config = generator.machine_config("node", [], control_plane=control_plane, platform="nocloud")
        return [line.partition(":")[0] for line in config.splitlines()]

    assert form(_THROWAWAY_CONTRACT) == form("v1.12")
