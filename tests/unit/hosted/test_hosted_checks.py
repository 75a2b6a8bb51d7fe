"""What the files of a hosted tenant may say."""

import itertools

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.digests import fingerprint
from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan.hosted.flags import extra_flags
from tenantry.sandbox.certificates import KeyPair
from tests.support import fleets

OIDC = {"oidc": {"issuer": "https://login.example.com", "clientId": "kubectl"}}
ISSUER = {"url": "https://login.example.com", "networks": ["203.0.113.0/28"]}
WEB = {"web": {}}


@pytest.fixture
def hosted(tmp_path):
    folders = itertools.count()
    return lambda **fields: fleets.hosted_tenant(tmp_path / str(next(folders)), **fields)


def flags(server="apiServer", **given):
    return {"cluster": {server: {"extraArgs": {key.replace("_", "-"): each for key, each in given.items()}}}}


def tainted(effect):
    return {"taints": [{"key": "example.com/gpu", "effect": effect}]}


def refusal(make, *arguments, **fields):
    with pytest.raises(FileError) as raised:
        make(*arguments, **fields)
    (finding,) = raised.value.findings
    return finding


def warnings(tenant):
    return [(each.field, each.message) for each in find_warnings(load_fleet(tenant.document.file.parents[1]))]


def test_hosting_needs_the_operators_settings(tmp_path):
    finding = refusal(fleets.tenant, tmp_path, controlPlane={"hosted": True})

    assert (finding.field, finding.line) == ("controlPlane.hosted", 4)
    assert "add `management.hosting` to fleet.yaml" in finding.message


@pytest.mark.parametrize(
    ("fields", "field", "remedy"),
    [
        ({"hosting": {"tenants": ["other"]}}, "controlPlane.hosted", "add acme to"),
        ({"controlPlane": {"hosted": True, "count": 5}}, "controlPlane.count", "1 or 3"),
        ({"controlPlane": {"hosted": True, "count": 2}}, "controlPlane.count", "if hosted, 1 or 3"),
        ({"controlPlane": {"hosted": True, "memory": "1Gi"}}, "controlPlane.memory", "a control plane needs"),
        ({"controlPlane": {"hosted": True, "cpu": 5}}, "controlPlane.cpu", "set it to 4 or less"),
        ({"hosting": {"most": {"memory": "3Gi"}}}, "controlPlane.memory", "set it to 3Gi or less"),
        ({"controlPlane": {"hosted": True, "disk": "20Gi"}}, "controlPlane.disk", "remove it"),
        ({"controlPlane": {"hosted": True, "addresses": ["127.0.0.9"]}}, "controlPlane.addresses", "remove"),
        (
            {"controlPlane": {"hosted": True, "patches": [flags(v=1)]}},
            "controlPlane.patches",
            "own `patches`",
        ),
        ({"kubernetes": "1.31.9"}, "kubernetes", "1.32.0 or later"),
        ({"access": OIDC}, "access.oidc.issuer", "oidcIssuers"),
        ({"top": {"defaults": {"access": OIDC}}}, "defaults.access.oidc.issuer", "oidcIssuers"),
        (
            {"access": OIDC, "hosting": {"oidcIssuers": [{**ISSUER, "tenants": ["other"]}]}},
            "access.oidc.issuer",
            "oidcIssuers",
        ),
        (
            {"pools": {"web": {"patches": [flags(event_ttl="2h")]}}},
            "pools.web.patches[0].cluster.apiServer",
            "own `patches`",
        ),
        (
            {"hosting": {"addresses": {"acme": "192.0.2.7", "other": "192.0.2.7"}}},
            "management.hosting.addresses.other",
            "acme has this address too",
        ),
        (
            {"hosting": {"oidcIssuers": [{**ISSUER, "url": "https://203.0.113.16:5556"}]}},
            "management.hosting.oidcIssuers[0].networks",
            "add 203.0.113.16/32",
        ),
    ],
)
def test_what_is_not_granted_or_has_no_effect_is_refused(hosted, fields, field, remedy):
    finding = refusal(hosted, **fields)

    assert finding.field == field
    assert remedy in finding.message


@pytest.mark.parametrize(
    ("path", "value", "remedy"),
    [
        ("cluster.apiServer.image", "example.com/server:v1.34.3", "use `kubernetes`"),
        ("cluster.apiServer.extraVolumes", [{"hostPath": "/var/a", "mountPath": "/a"}], "remove it"),
        ("cluster.apiServer.env", {"HTTPS_PROXY": "http://127.0.0.1:1"}, "remove it"),
        ("cluster.apiServer.certSANs", ["api.example.com"], "use `endpointNames`"),
        ("cluster.apiServer.admissionControl", {"$patch": "delete"}, "remove it"),
        ("cluster.apiServer", ["a"], "{extraArgs: {FLAG: VALUE}}"),
        ("cluster.apiServer.extraArgs.egress-selector-config-file", "", "only a few flags"),
        ("cluster.apiServer.extraArgs.--event-ttl", "2h", "not this one; did you mean 'event-ttl'"),
        ("cluster.apiServer.extraArgs.oidc-issuer-url", "https://login.example.com", "`access.oidc`"),
        ("cluster.apiServer.extraArgs.event-ttl", "25h", "from 1m to 24h"),
        ("cluster.apiServer.extraArgs.event-ttl", None, "from 1m to 24h"),
        ("cluster.apiServer.extraArgs.enable-admission-plugins", "ImagePolicyWebhook", "AlwaysPullImages"),
        ("cluster.apiServer.extraArgs.runtime-config", "apps/v1=false", "APIs to turn on"),
        ("cluster.apiServer.extraArgs.service-node-port-range", "32767-30000", "a range of ports"),
        ("cluster.apiServer.extraArgs.default-not-ready-toleration-seconds", "060", "a whole number"),
        ("cluster.scheduler.extraArgs.feature-gates", "A=true\n", "GateOne=true"),
        ("cluster.scheduler.config", {"profiles": [{}]}, "remove it"),
        ("cluster.controllerManager.extraArgs.event-ttl", "2h", "only a few flags"),
        ("cluster.etcd", {"extraArgs": {"quota-backend-bytes": "1"}}, "remove it"),
        ("cluster.proxy", {"disabled": True}, "remove it"),
        ("cluster.inlineManifests", [{"name": "a", "contents": "b"}], "use `addOns`"),
        ("cluster.network.dnsDomain", "example.local", "remove it"),
        ("machine.features.kubernetesTalosAPIAccess", {"enabled": True}, "remove it"),
        ("kind", "Layer2VIPConfig", "remove the patch"),
    ],
)
def test_a_patch_that_the_hosted_servers_would_not_follow_is_refused(hosted, path, value, remedy):
    for key in reversed(path.split(".")):
        value = {key: value}

    finding = refusal(hosted, patches=[value])

    assert (finding.file.name, finding.field) == ("acme.yaml", f"patches[0].{path}")
    assert remedy in finding.message


def test_a_flag_cannot_be_a_secret(hosted):
    top = {"secrets": {"ttl": {"env": "TTL", "tenants": "all"}}}

    finding = refusal(hosted, top=top, patches=[flags(event_ttl={"$secret": "ttl"})])

    assert "write the value out" in finding.message


def test_a_patch_in_the_defaults_is_refused_where_it_is_written(hosted):
    finding = refusal(hosted, top={"defaults": {"patches": [flags(v=4)]}})

    assert finding.file.name == "fleet.yaml"
    assert ": 4" in finding.file.read_text().splitlines()[finding.line - 1]
    assert "in a profile" in finding.message


def test_a_profiles_setting_for_machines_is_refused_there_and_can_be_taken_back(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "big.yaml").write_text("controlPlane:\n  count: 3\n  disk: 40Gi\n")

    finding = refusal(fleets.hosted_tenant, tmp_path, extends="big")
    acme = fleets.hosted_tenant(tmp_path, extends="big", controlPlane={"hosted": True, "disk": None})

    assert (finding.file.name, finding.line) == ("big.yaml", 3)
    assert "set it to null in acme.yaml" in finding.message
    assert acme.spec.control_plane.count == 3


def test_allowed_flags_reach_the_servers_in_the_order_of_their_patches_with_no_warning(hosted):
    defaults = [flags(event_ttl="2h", feature_gates="A=true", default_not_ready_toleration_seconds=60)]
    own = [
        flags(event_ttl="1h30m", feature_gates={"$patch": "delete"}),
        flags("controllerManager", terminated_pod_gc_threshold=100),
        {"machine": {"sysctls": {"vm.swappiness": "1"}}, "cluster": {"discovery": {"enabled": False}}},
    ]

    acme = hosted(top={"defaults": {"patches": defaults}}, patches=own, pools=WEB)

    assert extra_flags(acme) == {
        "apiServer": {"event-ttl": "1h30m", "default-not-ready-toleration-seconds": "60"},
        "controllerManager": {"terminated-pod-gc-threshold": "100"},
        "scheduler": {},
    }
    assert warnings(acme) == []


@pytest.mark.parametrize(
    ("fields", "field", "text"),
    [
        ({"pools": {}}, "controlPlane", "no workers"),
        (
            {**fleets.ISOLATED, "firewall": {"ingress": [{"cidr": "192.0.2.0/24", "ports": [6443]}]}},
            "firewall.ingress[0]",
            "sourceRanges",
        ),
        ({"pools": {"web": {"count": 0}}}, "pools", "no workers"),
        ({"pools": {"web": {"count": 0}, "gpu": tainted("NoSchedule")}}, "pools", "CoreDNS runs nowhere"),
        ({"hosting": {"tenants": ["acme", "acne"]}}, "management.hosting.tenants[1]", "no tenant file"),
        ({"hosting": {"addresses": {"acne": "192.0.2.7"}}}, "management.hosting.addresses.acne", "'acme'"),
        (
            {"controlPlane": {}, "hosting": {"addresses": {"acme": "192.0.2.7"}}},
            "management.hosting.addresses.acme",
            "no effect",
        ),
        (
            {"hosting": {"oidcIssuers": [{**ISSUER, "networks": ["0.0.0.0/0"]}]}},
            "management.hosting.oidcIssuers[0].networks[0]",
            "may dial all of",
        ),
    ],
)
def test_a_likely_mistake_is_warned_of(hosted, fields, field, text):
    ((found, message),) = warnings(hosted(**{"pools": WEB, **fields}))

    assert found == field
    assert text in message


@pytest.mark.parametrize(
    "pools", [{**WEB, "gpu": tainted("NoExecute")}, {"gpu": tainted("PreferNoSchedule")}]
)
def test_one_pool_that_takes_any_pod_is_enough_for_coredns(hosted, pools):
    assert warnings(hosted(pools=pools)) == []


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ({"image": "registry.example.com/tenantry-hosted:2"}, True),
        ({"nodeSelector": {"role": "hosting"}}, True),
        ({"addresses": {"acme": "192.0.2.7"}}, True),
        ({"oidcIssuers": [{**ISSUER, "networks": ["203.0.113.16/28"]}]}, True),
        ({"oidcIssuers": [{**ISSUER, "certificateAuthority": KeyPair.new_authority("a").certificate}]}, True),
        ({"oidcIssuers": [{**ISSUER, "tenants": ["acme", "other"]}]}, False),
        ({"addresses": {"other": "192.0.2.7"}, "tenants": ["acme"], "most": {"cpu": 8}}, False),
    ],
)
def test_a_fingerprint_follows_the_hosting_settings_that_reach_the_tenant(hosted, edit, counts):
    before, after = (hosted(access=OIDC, hosting={"oidcIssuers": [ISSUER], **each}) for each in ({}, edit))

    assert (fingerprint(before) != fingerprint(after)) == counts


def test_hosting_settings_leave_the_fingerprint_of_a_tenant_on_machines_alone(hosted, tmp_path):
    assert fingerprint(hosted(controlPlane=None)) == fingerprint(fleets.tenant(tmp_path / "plain"))


def test_the_operator_is_told_what_hosting_takes(hosted):
    acme = hosted(pools=WEB, hosting={"storageClass": "fast", "addresses": {"acme": "192.0.2.7"}})

    texts = {each.topic: each.text for each in prerequisites_of(acme)}

    assert "a volume of 8Gi from the class fast" in texts["Hosted control plane"]
    assert "192.0.2.7. The workers reach it on TCP ports 6443, 8132 and 50001" in texts["Hosted endpoint"]


def test_the_management_tenant_is_applied_again_once_it_is_named_and_cannot_be_hosted(hosted):
    named = {"managementTenant": "acme"}

    assert fingerprint(hosted(controlPlane=None, hosting=named)) != fingerprint(hosted(controlPlane=None))
    assert fingerprint(hosted(hosting={"managementTenant": "hub"})) == fingerprint(hosted())
    assert "name another cluster" in str(refusal(hosted, hosting=named))
