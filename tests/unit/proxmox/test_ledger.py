"""The ledger opens in every format that users have stored, stays small, and says so when it is damaged."""

import json
import zlib
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.sites.proxmox.plan import ledger
from tenantry.sites.proxmox.plan.ledger import Entry, LedgerError, NodeHardware
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tests.support import fleets

FORMAT_1 = (
    '{"ca":"0123456789abcdef0123456789abcdef","contract":"v1.12","fixed":{"addresses":'
    '"127.64.1.0-127.64.1.255/24","bridge":"vmbr0","cni":"flannel","gateway":"127.64.1.1","id":"1",'
    '"podSubnet":"10.244.0.0/16","serviceSubnet":"10.96.0.0/12","site":"dc1","vlan":"1001","vmids":"101000"},'
    '"nodes":{"acme-cp-1":{"host":"pve1","size":[2,4096,20],"slot":3},'
    '"acme-general-1":{"host":"pve2","size":[2,4096,20],"slot":10},'
    '"acme-general-2":{"generation":1,"host":"pve3","retired":true,"size":[2,4096,20],"slot":11}},'
    '"rotation":"r","software":{"extensions":"none","kubernetes":"1.34.3","talos":"1.12.6"},"tenant":"acme",'
    '"tenantry":1,"token_generation":1,"unborn":true,"volumes":{"pool":"tank/acme","type":"zfspool"}}'
)
FORMAT_2 = (
    '{"tenantry":2,"ledger":[1282385937,"acme","0123456789abcdef0123456789abcdef",0,1,"v1.12",1,"r",'
    '"dc1|1|101000|127.64.1.0-127.64.1.255/24|127.64.1.1||1001","1.12.6|1.34.3","zfspool||tank/acme",'
    '"pve1|pve2|pve3",[["cp",1,3,0,0,[2,4096,20],[0]],["general",1,10,0,0,[2,4096,20],[1]],'
    '["general",2,11,1,1,[2,4096,20],[2]]],[]]}'
)
FORMAT_3 = (
    '{"tenantry":3,"ledger":[4042267855,"acme","0123456789abcdef0123456789abcdef",0,0,"v1.12",1,"r","dc1|'
    '1|101000|127.64.1.0-127.64.1.255/24|127.64.1.1||1001","1.12.6|1.34.3","zfspool||tank/acme","pve1|pve'
    '2|pve3",[["cp",1,3,0,0,[2,4096,20],[0]],["general",1,10,0,0,[2,4096,20],[1],0],["general",2,11,1,1,['
    '2,4096,20],[2]]],[],{"chosen":{"vip":"127.64.1.200"},"current_ca":"fedcba","hardware":[{"bios":"ovmf'
    '","disks":[["data",200,"nvme"]],"machine":"q35","networks":["storage"],"pci":["a4000"]}],"volume_cla'
    'sses":{"fast":{"pool":"nvme/acme","type":"zfspool"}}}]}'
)


def bytes_in_user_cfg(comment):
    return len(comment) + 2 * sum(map(comment.count, ":%"))


def test_format_1_opens_whole_and_becomes_format_2():
    old, decoded = json.loads(FORMAT_1), ledger.decode(FORMAT_1, "acme")
    del old["tenantry"]
    old["never_bootstrapped"] = old.pop("unborn")
    assert decoded.model_dump(mode="json", exclude_defaults=True) == old
    assert decoded.encode(never_bootstrapped=True) == FORMAT_2
    assert ledger.decode(FORMAT_2, "acme") == decoded


HARDWARE = NodeHardware(
    disks=[("data", 200, "nvme")], networks=["storage"], pci=["a4000"], machine="q35", bios="ovmf"
)


def test_format_3_is_written_only_while_it_is_needed():
    plain, decoded = ledger.decode(FORMAT_2, "acme"), ledger.decode(FORMAT_3, "acme")
    assert [each.hardware for each in decoded.nodes.values()] == [NodeHardware(), HARDWARE, NodeHardware()]
    assert (decoded.current_ca, decoded.chosen) == ("fedcba", {"vip": "127.64.1.200"})
    assert list(decoded.storages) == ["tenantry-acme", "tenantry-acme.fast"]
    assert decoded.encode() == FORMAT_3
    emptied = decoded.with_fields(nodes=plain.nodes, current_ca="", chosen={}, volume_classes={})
    assert emptied.encode(never_bootstrapped=True) == FORMAT_2


def test_it_takes_a_few_bytes_for_each_node(tmp_path):
    def size(workers):
        acme = fleets.tenant(tmp_path, pools={"general": {"count": workers, "cpu": 1, "memory": "2Gi"}})
        return bytes_in_user_cfg(fleets.applied(fleets.plan(acme)).ledger.encode())

    assert size(2) < 300 < bytes_in_user_cfg(FORMAT_1) / 2.5
    assert size(149) < 600


ENTRIES = st.builds(
    dict,
    host=st.sampled_from(["pve1", "pve2", "pve-10"]),
    generation=st.integers(0, 1),
    retired=st.booleans(),
    size=st.sampled_from([None, (2, 4096, 20), (4, 8192, 20)]),
    hardware=st.sampled_from([NodeHardware(), NodeHardware(machine="pc"), HARDWARE]),
)
NAMES = st.builds("acme-{}-{}".format, st.sampled_from(["cp", "a", "a-1", "acme"]), st.integers(1, 12))


@given(st.dictionaries(NAMES, ENTRIES), st.lists(NAMES), st.text(), st.integers(0, 2**40), st.randoms())
def test_any_ledger_comes_back_as_it_was_written(entries, replaced, rotation, serial, random):
    names = sorted(entries, key=lambda name: (name[:7], random.random()))
    nodes = {name: Entry(slot=slot, **entries[name]) for slot, name in enumerate(names)}
    fields = {"nodes": nodes, "replaced": tuple(replaced), "rotation": rotation, "serial": serial}
    written = ledger.decode(FORMAT_2, "acme").with_fields(**fields, never_bootstrapped=False)
    assert ledger.decode(written.encode(), "acme") == written


@pytest.mark.parametrize(
    ("comment", "reason"),
    [
        (FORMAT_1[:200], "it is cut off"),
        (FORMAT_2[:200], "it is cut off"),
        ("{" + "[" * 100_000, "it is cut off"),
        ('{"a":' * 100_000, "it is cut off"),
        (FORMAT_2.replace("pve2", "pve4"), "its checksum does not match"),
        ('{"tenantry":2}', "its fields are out of place"),
        ("{}", "it does not say what format"),
        (FORMAT_1.replace(',"vmids":"101000"', ""), "`fixed` lacks 'vmids'"),
        (FORMAT_1.replace('"101000"', '"²"'), "its id or its first VMID is not a number"),
        (FORMAT_1.replace("-127.64.1.255", ""), "Address cannot be empty"),
        (FORMAT_1.replace(',"type":"zfspool"', ""), "`volumes` does not define a storage"),
        (FORMAT_1.replace("acme-cp-1", "acme-cp"), "'acme-cp' is not the name of one of its nodes"),
        (FORMAT_1.replace('"slot":11', '"slot":10'), "two nodes have one slot"),
        (FORMAT_1.replace('"slot":11', '"slot":1003'), "nodes.acme-general-2.slot: Input should be less"),
    ],
    ids=lambda value: value[:40],
)
def test_a_damaged_ledger_is_named_as_such(comment, reason):
    with pytest.raises(LedgerError, match=f"pool tenantry/acme, is damaged: {reason}"):
        ledger.decode(comment, "acme")
    assert ledger.decode_all({"tenantry/acme": comment}) == {}


@pytest.mark.parametrize(
    ("comment", "reason"),
    [("", "not acme's ledger"), ("Acme's VMs", "not acme's ledger"), ('{"tenantry": 5}', "newer Tenantry")],
)
def test_a_comment_that_is_no_ledger_of_ours_stops_the_run(comment, reason):
    with pytest.raises(LedgerError, match=reason):
        ledger.decode(comment, "acme")


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("|-/.01a\ud800é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def mutate(value, draw):
    """Drops or replaces one part of the JSON value, at any depth."""
    while True:
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        if isinstance(value[key], dict | list) and value[key] and draw(st.integers(0, 3)):
            value = value[key]
        elif draw(st.integers(0, 3)):
            value[key] = draw(ANY_JSON)
            return
        else:
            del value[key]
            return


@pytest.mark.parametrize("original", [FORMAT_1, FORMAT_2, FORMAT_3], ids=["1", "2", "3"])
@given(data=st.data())
def test_a_mutated_ledger_is_refused_or_can_be_used(original, data):
    mutated = json.loads(original)
    mutate(mutated, data.draw)
    if isinstance(body := mutated.get("ledger"), list):
        body[:1] = [zlib.crc32(json.dumps(body[1:], separators=(",", ":")).encode())]
    with suppress(LedgerError):
        decoded = ledger.decode(json.dumps(mutated), "acme")
        assert len({*decoded.vmids.values()}) == len(decoded.nodes)
        assert all(Demand.from_ledger(each.size) >= (0, 0, 0) for each in decoded.nodes.values())
        assert ledger.decode(decoded.encode(never_bootstrapped=decoded.never_bootstrapped), "acme") == decoded


def test_the_cas_that_a_run_writes_to_the_ledger_do_not_change_the_next_runs_serial(tmp_path):
    plan = fleets.plan(fleets.tenant(tmp_path))
    rotated = replace(plan, ledger=plan.ledger.with_fields(ca="0123", current_ca="fedcba"))
    assert rotated.site_settings == plan.site_settings
