import base64

import pytest

from tenantry.sandbox.kubernetes import quantities
from tenantry.sandbox.sites.kubevirt.admission import data_volumes, defaults, machines
from tenantry.sandbox.sites.kubevirt.objects import CONTROLLER, VMI
from tests.support.kubevirt_objects import data_volume, edited, virtual_machine

VM = virtual_machine("one", "http://127.0.0.1/image", namespace="vms")
SPEC = "spec.template.spec"
DOMAIN = f"{SPEC}.domain"
DISK = f"{DOMAIN}.devices.disks.0"
INTERFACE = f"{DOMAIN}.devices.interfaces.0"
DRIVE = f"{SPEC}.volumes.1.cloudInitNoCloud"
TEMPLATE = "spec.dataVolumeTemplates.0"


def causes_against(changes, gates=()):
    return list(machines.check_vm(edited(VM, changes), "someone", gates))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"spec.runStrategy": None, "spec.running": False},
        {DRIVE: {"userData": "x" * 2048}},
        {DRIVE: {"networkData": "version: 2"}},
        {f"{DOMAIN}.devices.disks": []},
        {f"{DOMAIN}.devices.interfaces": None, f"{SPEC}.networks": None},
        {f"{DOMAIN}.memory": None},
        {f"{DOMAIN}.firmware.bootloader.efi": {"secureBoot": False}},
        {f"{DOMAIN}.firmware.bootloader.efi": {}, f"{DOMAIN}.features.smm": {}},
        {f"{DOMAIN}.resources.limits.memory": "1Gi"},
    ],
)
def test_a_vm_that_upstream_admits_passes(changes):
    assert causes_against(changes) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spec.runStrategy": "Sometimes"}, "Invalid RunStrategy (Sometimes)"),
        ({"spec.runStrategy": None}, "RunStrategy must be specified"),
        ({"spec.running": True}, "mutually exclusive"),
        ({"spec.instancetype": {"name": "large"}}, "Failure to find instancetype"),
        ({"spec.template.metadata.labels": {"kubevirt.io/nodeName": "a"}}, "reserved kubevirt.io/ labels"),
        ({f"{DISK}.name": "other"}, "devices.disks[0].name 'other' not found."),
        ({f"{DISK}.name": "config"}, "disks[1] and spec.template.spec.domain.devices.disks[0] must not"),
        ({f"{DISK}.name": "A_b", f"{SPEC}.volumes.0.name": "A_b"}, "RFC 1123 label"),
        ({f"{DISK}.disk.bus": "ide"}, "IDE bus is not supported"),
        ({f"{DISK}.disk.bus": "nvme"}, "unrecognized bus nvme"),
        ({f"{DISK}.lun": {}}, "single target type"),
        ({f"{DISK}.serial": "a b"}, "following characters"),
        ({f"{DISK}.cache": "unsafe"}, "cache has invalid value unsafe"),
        ({f"{DISK}.bootOrder": 0}, "boot order > 0"),
        ({f"{DISK}.bootOrder": 1, f"{INTERFACE}.bootOrder": 1}, "already set for a different device"),
        ({f"{SPEC}.volumes.0.emptyDisk": {"capacity": "1Gi"}}, "exactly one source type"),
        ({f"{SPEC}.volumes.1": {"name": "config", "hostDisk": {}}}, "HostDisk feature gate"),
        ({DRIVE: {"userData": "é" * 1025}}, "userdata exceeds 2048 byte limit"),
        ({DRIVE: {"userDataBase64": base64.b64encode(b"x" * 2049).decode()}}, "exceeds 2048 byte limit"),
        ({DRIVE: {"userDataBase64": "!"}}, "not a valid base64 value"),
        ({f"{DRIVE}.networkData": "x" * 2049}, "networkdata exceeds 2048 byte limit"),
        ({f"{DRIVE}.userData": "x"}, "only one userdata source"),
        ({DRIVE: {}}, "at least one userdatasource"),
        ({f"{SPEC}.networks": None}, "interfaces[0].name 'default' not found."),
        ({f"{DOMAIN}.devices.interfaces": None}, "networks[0].name 'default' not found."),
        ({f"{SPEC}.networks.0.pod": None}, "should have a network type"),
        ({f"{INTERFACE}.model": "modem"}, "uses model modem"),
        ({f"{INTERFACE}.macAddress": "02:00"}, "malformed MAC address"),
        ({f"{INTERFACE}.binding": {"name": "passt"}}, "both binding plugin and interface binding method"),
        ({f"{INTERFACE}.ports": [{"port": 1, "protocol": "SCTP"}]}, "only TCP or UDP"),
        (
            {
                f"{SPEC}.networks.0": {"name": "default", "multus": {"networkName": "a"}},
                f"{INTERFACE}.masquerade": {},
            },
            "only implemented with pod network",
        ),
        ({f"{DOMAIN}.memory.guest": "2048"}, "greater than or equal to 1M"),
        ({f"{DOMAIN}.memory.maxGuest": "1Gi"}, "greater than the configured maxGuest"),
        ({f"{DOMAIN}.resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1500m"}}}, "is greater than"),
        ({f"{DOMAIN}.resources.requests.cpu": "-1"}, "greater than or equal to 0"),
        ({f"{DOMAIN}.cpu": {"sockets": 4, "maxSockets": 2}}, "maximum sockets"),
        ({f"{DOMAIN}.cpu.isolateEmulatorThread": True}, "DedicatedCPUPlacement"),
        ({f"{DOMAIN}.machine.type": "pc-i440fx"}, "machine.type is not supported"),
        ({f"{DOMAIN}.firmware.bootloader.efi": {}}, "SecureBoot requires SMM"),
        ({f"{SPEC}.hostname": "a.b"}, "DNS_LABEL"),
        ({f"{SPEC}.evictionStrategy": "Flee"}, "unrecognized option: Flee"),
        ({f"{SPEC}.architecture": "arm64"}, "MultiArchitecture"),
        ({f"{SPEC}.dnsPolicy": "None"}, "at least one DNS nameserver"),
        ({f"{TEMPLATE}.metadata.name": "other"}, "must be referenced"),
        ({f"{TEMPLATE}.metadata.namespace": "other"}, "differs from VM namespace vms"),
        ({f"{TEMPLATE}.spec.storage": None}, "Missing Data volume PVC or Storage"),
        ({f"{TEMPLATE}.spec.source.blank": {}}, "Multiple dataVolume sources"),
    ],
)
def test_a_vm_that_breaks_one_rule_is_refused_for_it(changes, cause):
    (found,) = causes_against(changes)
    assert cause in found


def test_a_feature_gate_lets_its_feature_in():
    assert causes_against({f"{SPEC}.architecture": "arm64"}, ["MultiArchitecture"]) == []


def test_only_a_vmi_needs_memory_and_only_kubevirt_may_change_one():
    vmi = {**VMI.new("vms", "one"), "spec": defaults.for_vmi(VM["spec"]["template"]["spec"])}
    bare = edited(vmi, {"spec.domain.memory": None, "spec.domain.resources": {}})

    assert list(machines.check_vmi(vmi, None, "someone", ())) == []
    assert "no memory requested" in next(machines.check_vmi(bare, None, "someone", ()))
    assert list(machines.check_vmi(bare, vmi, "someone", ())) == ["update of VMI object is restricted"]
    assert list(machines.check_vmi(bare, vmi, CONTROLLER, ())) == []


def test_a_new_vm_is_stored_with_defaults_and_canonical_quantities():
    asked = edited(VM, {f"{DOMAIN}.memory.guest": "4096Mi"})["spec"]

    stored = defaults.for_vm(asked, is_new=True)

    domain = stored["template"]["spec"]["domain"]
    assert (domain["memory"], domain["machine"]) == ({"guest": "4Gi"}, {"type": "q35"})
    assert len(domain["firmware"]["uuid"]) == 36
    assert defaults.for_vm(stored, is_new=False) == stored
    assert "firmware" not in defaults.for_vm(asked, is_new=False)["template"]["spec"]["domain"]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("1536Mi", "1536Mi"),
        ("1.5Gi", "1536Mi"),
        (2, "2"),
        ("0.5", "500m"),
        ("3000M", "3G"),
        ("1073741824", "1073741824"),
    ],
)
def test_a_quantity_is_written_as_go_writes_it(given, written):
    assert quantities.canonical(given) == written


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spec.source.http.url": "ftp://images/one"}, "Invalid source URL scheme"),
        ({"spec.source": None}, "either Source, SourceRef"),
        ({"spec.storage.resources": None}, "Storage size is missing"),
        ({"spec.storage.resources.requests.storage": "10"}, "at least 1MiB"),
        ({"spec.storage.accessModes": ["Shared"]}, 'Unsupported value: "Shared"'),
        ({"spec.storage": None, "spec.pvc.resources.requests.storage": "1Gi"}, "at least 1 access mode"),
    ],
)
def test_a_data_volume_that_breaks_one_rule_is_refused_for_it(changes, cause):
    (found,) = data_volumes.check(edited(data_volume("disk", "http://127.0.0.1/image"), changes), None, None)
    assert cause in found


def test_a_data_volume_neither_grows_nor_takes_over_a_claim():
    volume, claim = data_volume("disk"), {"metadata": {"namespace": "vms", "name": "disk"}}

    assert list(data_volumes.check(volume, volume, claim)) == []
    assert list(data_volumes.check(data_volume("disk", size="20Gi"), volume, claim)) == [
        "Cannot update DataVolume Spec"
    ]
    assert list(data_volumes.check(volume, None, claim)) == ["Destination PVC vms/disk already exists"]
