"""Reads and writes one VM's firewall. The VM may be running, so no step opens what old and new both close."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, escape, in_parallel
from tenantry.sites.proxmox.plan.network.firewall import FIRST_NIC, OPTIONS, VmFirewall
from tenantry.sites.proxmox.plan.snapshot import Snapshot

# A write whose reply was lost is repeated, and leaves a rule twice. The next round tidies up.
_ROUNDS = 3
_NOT_PART_OF_A_RULE = ("pos", "digest", "ipversion")
# For a NIC that was taken away, and stays plugged in until the VM's next start. With an empty set or none,
# Proxmox would let it claim any address by ARP. This one is reserved for documentation.
_NO_ONES_ADDRESS = "192.0.2.0"


def path_of(host: str, vmid: int) -> str:
    return f"/nodes/{host}/qemu/{vmid}/firewall"


def read(api: Proxmox, path: str) -> VmFirewall:
    options, rules = api.get(f"{path}/options"), _rules(api, path)
    # Each further NIC that Tenantry gave the VM has rules of its own.
    further = sorted({rule["iface"] for rule in rules if "iface" in rule} - {FIRST_NIC})
    return VmFirewall(
        {name: str(options.get(name, "")) for name in OPTIONS},
        _sources(api, _source_set(path, FIRST_NIC)) or [],
        rules,
        {nic: _sources(api, _source_set(path, nic)) or [] for nic in further},
    )


def read_all(api: Proxmox, snapshot: Snapshot) -> dict[int, VmFirewall]:
    """Reads the firewalls of the tenant's VMs whose host is up, by VMID."""
    paths = [path_of(snapshot.guests[vmid].host, vmid) for vmid in snapshot.configs]
    return dict(zip(snapshot.configs, in_parallel(lambda path: read(api, path), paths), strict=True))


def write(api: Proxmox, path: str, wanted: VmFirewall) -> None:
    """Changes whatever differs from `wanted`, and reads it back."""
    for _ in range(_ROUNDS):
        if (live := read(api, path)) == wanted:
            return
        with _ignoring_repeated_writes():
            for nic in sorted(live.source_sets.keys() - wanted.source_sets.keys()):
                _write_sources(api, _source_set(path, nic), [_NO_ONES_ADDRESS])
            for nic, sources in wanted.source_sets.items():
                if live.source_sets.get(nic) != sources:
                    _write_sources(api, _source_set(path, nic), sources)
            if live.rules != wanted.rules:
                _write_rules(api, path, wanted.rules, len(live.rules), in_force=live.options["enable"] == "1")
            if live.options != wanted.options:
                api.put(f"{path}/options", **wanted.options)
    if read(api, path) != wanted:
        raise TenantryError(f"Proxmox accepted the rules at {path}, but does not show them.")


def _source_set(path: str, nic: str) -> str:
    """Returns the path of a NIC's set. Proxmox drops what the NIC sends from any other address."""
    return f"{path}/ipset/ipfilter-{nic}"


def _sources(api: Proxmox, source_set: str) -> list[str] | None:
    rows = api.find(source_set)
    if rows is None:
        return None
    return sorted(f"!{row['cidr']}" if row.get("nomatch") else row["cidr"] for row in rows)


def _rules(api: Proxmox, path: str) -> list[dict[str, str]]:
    def comparable(row: Row) -> dict[str, str]:
        return {
            key: str(value)
            for key, value in row.items()
            if key not in _NOT_PART_OF_A_RULE and value != "nolog"
        }

    return list(map(comparable, api.get(f"{path}/rules")))


def _write_sources(api: Proxmox, source_set: str, wanted: list[str]) -> None:
    live = _sources(api, source_set)
    if live is None:
        sets, _, name = source_set.rpartition("/")
        api.post(sets, name=name)
    stale, missing = sorted({*(live or ())} - {*wanted}), sorted({*wanted} - {*(live or ())})
    # The set must never be empty, so the new entries go in first. Only one that is negated is in their way.
    for entry in (each for each in stale if each.startswith("!")):
        api.remove(f"{source_set}/{escape(entry.removeprefix('!'))}")
    for entry in missing:
        api.post(source_set, cidr=entry)
    for entry in (each for each in stale if not each.startswith("!")):
        api.remove(f"{source_set}/{escape(entry)}")


def _write_rules(api: Proxmox, path: str, wanted: list[dict[str, str]], old: int, *, in_force: bool) -> None:
    """Replaces the `old` rules with the wanted ones.

    Proxmox adds only at the top, so the widest rule goes in first. While the firewall is in force, the new
    rules therefore stay off until all of them are in.
    """
    staged = [{**rule, "enable": "0"} for rule in wanted] if in_force else wanted
    for rule in reversed(staged):
        api.post(f"{path}/rules", **rule)
    if in_force or old:
        live = _rules(api, path)
        if live[: len(staged)] != staged:
            return
        if in_force:
            for position in range(len(wanted)):
                api.put(f"{path}/rules/{position}", enable=1)
        for position in reversed(range(len(wanted), len(live))):
            api.remove(f"{path}/rules/{position}")


@contextmanager
def _ignoring_repeated_writes() -> Iterator[None]:
    try:
        yield
    except ProxmoxError as error:
        if "already exists" not in error.reason and "no rule at position" not in error.reason:
            raise
