"""Tells `recover` which of a Proxmox tenant's resources exist, from a snapshot and its Secrets."""

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Any

from pydantic import SecretStr

from tenantry.fleet.plan.cluster import Machine, Size
from tenantry.fleet.schema.values import GIB, MIB
from tenantry.sites.adoption import Adoption, Existing, SecretReader
from tenantry.sites.proxmox.plan import access, ledger, workloads
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import Snapshot, properties
from tenantry.sites.proxmox.plan.vms import equipment_of, model_of
from tenantry.sites.proxmox.state import RESOURCE_TYPES
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS

Inputs = Mapping[str, Any]

_RELEASES = {"ccm": workloads.CCM, "csi": workloads.CSI_CONTROLLER}
_MOST_NICS = 32
# Without these, the plugin's next update would rewrite the VM's NIC and disks, and so detach its volumes.
_UNREAD_VM = {
    **{name: [] for name in ("ipv4Addresses", "ipv6Addresses", "macAddresses", "networkInterfaceNames")},
    "cpu": {"units": 0},
    "disks": [{"fileFormat": "", "pathInDatastore": ""}],
    "networkDevices": [{"macAddress": "", "disconnected": False, "trunks": ""}] * _MOST_NICS,
    "initialization": {
        **dict.fromkeys(["metaDataFileId", "networkDataFileId", "userDataFileId", "vendorDataFileId"], ""),
        **{"fileFormat": "", "type": "", "upgrade": True},
    },
}


class ProxmoxAdoption(Adoption):
    def __init__(self, plan: ProxmoxPlan, snapshot: Snapshot, read_secret: SecretReader) -> None:
        self._plan, self._snapshot = plan, snapshot
        self._vms = {vm.vmid: vm for vm in plan.vms if vm.machine.name not in plan.new_machines}
        self._secrets = {each: read_secret(_RELEASES[each.controller]) for each in plan.identities}
        # By user. Proxmox shows a token's secret only once, so the controller has the only other copy.
        self._tokens = {
            identity.user: (data["token_id"], data["token_secret"])
            for identity, data in self._secrets.items()
            if data.get("token_id", "").startswith(f"{identity.user}!") and data.get("token_secret")
        }

    def find(self, resource_type: str, inputs: Inputs) -> Existing | None:
        finders: dict[str, Callable[[Inputs], Existing | None]] = {
            "VM": self._vm,
            "Firewall": self._firewall,
            "Image": self._image,
            "Pool": self._pool,
            "Storage": self._storage,
            "Token": self._token,
            "ACL": self._acl,
        }
        finder = finders.get(RESOURCE_TYPES[resource_type].label)
        return finder(inputs) if finder else Existing()

    def is_current(self, record: str) -> bool:
        return bool(record) and ledger.decode(record, self._plan.tenant.name).encode() == self._live_ledger

    def size_of(self, machine: Machine) -> Size:
        if machine.static:
            return machine.size
        if config := self._snapshot.configs.get(int(machine.handle)):
            agent = properties(config.options.get("agent", ""))
            has_agent = agent.get("enabled", agent.get("")) == "1"
            model = model_of(config.cpu_type, has_agent, self._equipment(int(machine.handle)))
            # A disk that an admin has grown is left at that size.
            return Size(config.cpu, config.memory, min(config.disk, machine.size.disk or config.disk), model)
        entry = self._snapshot.ledger.nodes.get(machine.name) if self._snapshot.ledger else None
        if entry and entry.size:
            recorded = Demand.from_ledger(entry.size)
            return Size(recorded.cpu, recorded.memory, recorded.disk, machine.size.model)
        return machine.size

    def hardware_of(self, machine: Machine) -> Mapping[str, Any]:
        entry = self._snapshot.ledger.nodes.get(machine.name) if self._snapshot.ledger else None
        if entry is None:
            return {}
        had, granted = entry.hardware, self._plan.layout.networks
        return {
            "disks": [
                {"name": name, "size": f"{size}Gi", "storage": storage} for name, size, storage in had.disks
            ],
            # A network whose grant has gone with the pool has no addresses to plan with.
            "networks": list(takewhile(lambda name: name in granted, had.networks)),
            "pci": list(had.pci),
            "machine": "q35" if had.machine == "q35" else "i440fx",
            "bios": had.bios,
        }

    def kubeconfig_of(self, user: str) -> str | None:
        by_user = {workloads.kubernetes_user(each.controller): data for each, data in self._secrets.items()}
        return by_user.get(user, {}).get("kubeconfig")

    def warnings(self) -> list[str]:
        return [
            f"no Secret in the management cluster has the token of {identity.user}, "
            "so the next `up` issues a new one"
            for identity in self._plan.identities
            if identity.user not in self._tokens
        ]

    @property
    def _live_ledger(self) -> str:
        """The ledger on the site, in the form that a state holds it."""
        return self._snapshot.ledger.with_fields(serial=0).encode() if self._snapshot.ledger else ""

    def _equipment(self, vmid: int) -> Iterable[str]:
        """Describes a VM as the plan does if it is so, and otherwise so that the next run changes it."""
        if (vm := self._vms.get(vmid)) is None:
            return ()
        is_equipped = vm.is_equipped(self._snapshot.configs[vmid])
        return equipment_of(vm.hardware, vm.mtu, vm.nics) if is_equipped else ["outdated"]

    def _pool(self, inputs: Inputs) -> Existing:
        return Existing(properties={"ledger": self._live_ledger})

    def _vm(self, inputs: Inputs) -> Existing | None:
        if (vm := self._vms.get(int(inputs["vmId"]))) is None:
            return None
        size = self.size_of(vm.machine)
        as_built = {
            "cpu": {**inputs["cpu"], "cores": size.cpu},
            "memory": {**inputs["memory"], "dedicated": size.memory // MIB},
            # The plugin need not know of data disks, which the VM may not have yet.
            "disks": [{**inputs["disks"][0], "size": size.disk // GIB}],
        }
        return Existing(str(vm.vmid), as_built, vm.vmid in self._snapshot.configs, _UNREAD_VM)

    def _firewall(self, inputs: Inputs) -> Existing | None:
        vmid = int(inputs["vmid"])
        return Existing(is_reachable=vmid in self._snapshot.configs) if vmid in self._vms else None

    def _image(self, inputs: Inputs) -> Existing:
        host = self._snapshot.host(inputs["nodeName"])
        volume = f"{inputs['datastoreId']}:{inputs['contentType']}/{inputs['fileName']}"
        return Existing(volume, is_reachable=bool(host and host.online))

    def _storage(self, inputs: Inputs) -> Existing | None:
        storage = access.storage_id(self._plan.tenant.name, inputs.get("volume_class", DEFAULT_CLASS))
        live = self._snapshot.storages.get(storage)
        # Unless the ledger names it, it is yet to be checked for a predecessor's volumes.
        if live is None or storage not in self._plan.owned_storages:
            return None
        enabled = live["nodes"].split(",") if live.get("nodes") else None
        unseen = [host.name for host in self._snapshot.hosts if enabled and host.name not in enabled]
        hosts = {vm.host for vm in self._vms.values()}
        return Existing(
            properties={
                "hosts": sorted(hosts),
                "unseen_hosts": sorted(unseen),
                "enabled_on": sorted(enabled or ()),
            }
        )

    def _token(self, inputs: Inputs) -> Existing | None:
        """Finds the token that is in use. If the files ask for a rotation, the next `up` replaces that."""
        if inputs["user"] not in self._tokens:
            return None
        token, secret = self._tokens[inputs["user"]]
        return Existing(properties={"name": token.partition("!")[2], "value": SecretStr(f"{token}={secret}")})

    def _acl(self, inputs: Inputs) -> Existing | None:
        path, role = inputs["path"], inputs["roleId"]
        if not inputs.get("tokenId"):
            return Existing(f"{path}?{inputs['userId']}?{role}")
        # A token that is issued anew loses its ACLs, so they must be made again with it.
        token, _ = self._tokens.get(inputs["tokenId"].partition("!")[0], ("", ""))
        return Existing(f"{path}?{token}?{role}", {"tokenId": token}) if token else None
