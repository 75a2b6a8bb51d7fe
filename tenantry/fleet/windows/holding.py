"""Splits the difference between the settings in force and the files: some of it goes now, and some waits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic.alias_generators import to_camel

from tenantry.fleet.plan.machine_config import needs_a_reboot, value_at
from tenantry.fleet.schema.hardware import Disk
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import (
    CONTROL_PLANE,
    ClusterSettings,
    Nodes,
    Patch,
    TenantFile,
    location_of,
)
from tenantry.fleet.schema.values import Release, format_size
from tenantry.fleet.tenant import Tenant
from tenantry.fleet.windows.in_force import (
    IMMEDIATE_FIELDS,
    IMMEDIATE_POOL_FIELDS,
    InForce,
    Written,
    site_values,
    with_pools,
    written_pool,
)
from tenantry.sites import kind_of

# These give a pool its count together, so they wait together.
_SIZE_KEYS = ("count", "min", "max")
# Each of these has a rule of its own below.
_SPECIAL_FIELDS = {"patches", "control_plane", "pools", "retired", *_SIZE_KEYS, "addresses", "hostnames"}
# No patch relies on a change to these.
_SELF_CONTAINED_FIELDS = {"cpu", "memory", "disk", "proxy"}
# The parts of a patch that may rely on a version, an extension or a device. So may anything with a `kind`.
_RELIANT_PATHS = (
    *("machine.kubelet", "machine.kernel", "machine.network"),
    *("cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "cluster.proxy", "cluster.etcd"),
)
_MOST_ITEMS_SHOWN = 8


@dataclass(frozen=True)
class Held:
    """A tenant as it is applied outside its windows."""

    tenant: Tenant[SiteSettings]
    in_force: InForce
    # Each change that was left out, such as "talos: from 1.12.6 to 1.12.7".
    waiting: tuple[str, ...]


def hold(tenant: Tenant[SiteSettings], stored: InForce) -> Held:
    """Returns the tenant as its files have it, but without the changes that would reboot or replace a node.

    Raises `InvalidSettingsError` if that makes no valid tenant.
    """
    before = stored.applied_to(tenant)
    if before.is_hosted != tenant.is_hosted:
        return Held(tenant, InForce.of(tenant), ())  # the run refuses this, and that need not wait
    held = _Holding(before, stored, tenant, may_grow=True).result()
    # The files may pay for more nodes with smaller ones, and those sizes wait.
    if _outgrows_quota(held.tenant, before):
        return _Holding(before, stored, tenant, may_grow=False).result()
    return held


class _Holding:
    """Starts from what the files say, and puts back what is in force wherever a change has to wait."""

    def __init__(
        self, before: Tenant[SiteSettings], stored: InForce, after: Tenant[SiteSettings], *, may_grow: bool
    ) -> None:
        self._before, self._stored, self._after, self._may_grow = before, stored, after, may_grow
        wanted = InForce.of(after)
        self._own, self._defaults = dict(wanted.tenant), dict(wanted.defaults)
        self._pools = {name: written_pool(wanted.tenant, name) for name in after.pools}
        self._hosting = dict(wanted.hosting)
        self._waiting: list[str] = []
        # The pools that are of the same sort, virtual or static, before and after.
        self._kept_pools = [name for name, _ in sorted(_sorts(before) & _sorts(after))]

    def result(self) -> Held:
        shared = self._hold_cluster_fields()
        by_pool = {name: self._hold_pool_fields(name) for name in self._kept_pools}
        self._hold_patches(shared, by_pool)
        self._hold_retirements()
        self._hold_end_of_scaling()
        self._hold_regrouping()
        self._hold_hosted_etcd()
        if not self._may_grow:
            self._hold_growth()
        own = with_pools(self._own, self._pools)
        in_force = InForce(tenant=own, defaults=self._defaults, site=self._held_site(), hosting=self._hosting)
        return Held(in_force.applied_to(self._after), in_force, tuple(self._waiting))

    def _hold_cluster_fields(self) -> set[str]:
        """Holds each disruptive field of the whole cluster that has changed, and returns their names."""
        held = set()
        for field in sorted(TenantFile.model_fields.keys() - IMMEDIATE_FIELDS - _SPECIAL_FIELDS):
            old, new = (
                getattr(each.settings if field in ClusterSettings.model_fields else each.spec, field)
                for each in (self._before, self._after)
            )
            if old != new:
                key = _key_of(self._after.spec, field)
                _put_back(self._own, self._stored.tenant, key)
                _put_back(self._defaults, self._stored.defaults, key)
                self._waiting.append(_change(key, old, new))
                held.add(field)
        return held

    def _hold_pool_fields(self, name: str) -> set[str]:
        before, after, held = self._before.pools[name], self._after.pools[name], set()
        for field in sorted(type(after).model_fields.keys() - IMMEDIATE_POOL_FIELDS - _SPECIAL_FIELDS):
            old, new = getattr(before, field), getattr(after, field)
            if old != new:
                sizes = map(format_size, (old, new)) if field in ("memory", "disk") else (old, new)
                self._hold_in_pool(name, _key_of(after, field), *sizes)
                held.add(field)
        return held

    def _hold_patches(self, shared: set[str], by_pool: dict[str, set[str]]) -> None:
        """Holds a list of patches as a whole, since a later patch overrides an earlier one."""
        before, after, anywhere = self._before, self._after, shared.union(*by_pool.values())
        # A patch that moves between the fleet's list and the tenant's changes nothing.
        if _patches_wait(before.settings.patches, after.settings.patches, anywhere):
            _put_back(self._own, self._stored.tenant, "patches")
            _put_back(self._defaults, self._stored.defaults, "patches")
            self._waiting.append("patches")
        for name, held in by_pool.items():
            if _patches_wait(before.pools[name].patches, after.pools[name].patches, shared | held):
                self._hold_in_pool(name, "patches", None, None)

    def _hold_retirements(self) -> None:
        """Holds the edits to `retired` for which another node would join. A node that only leaves may go."""
        old, new = set(self._before.spec.retired), set(self._after.spec.retired)
        for name in self._kept_pools:
            added, removed = (
                sorted(node for node in nodes if self._after.pool_of(node) == name)
                for nodes in (new - old, old - new)
            )
            count, wanted = self._before.pools[name].count, self._after.pools[name].count
            growth = wanted - count if self._may_grow else min(0, wanted - count)
            if len(added) > max(0, -growth) or len(removed) > max(0, growth):
                self._put_back_retired(name)
                self._waiting += [f"retired: {node} is replaced" for node in added]
                self._waiting += [f"retired: {node} comes back" for node in removed]
                # With the lower count alone, the highest number would leave in its place.
                if growth < 0:
                    self._hold_in_pool(name, "count", count, wanted)

    def _put_back_retired(self, pool: str) -> None:
        pool_of = self._after.pool_of
        others = [node for node in self._own.get("retired", ()) if pool_of(str(node).lower()) != pool]
        self._own["retired"] = [
            *others,
            *(node for node in self._before.spec.retired if pool_of(node) == pool),
        ]

    def _hold_end_of_scaling(self) -> None:
        """Holds a `count` in place of `min` and `max`, since nodes with higher numbers would be replaced."""
        for name in self._kept_pools:
            if name in self._before.scaled_pools and name not in self._after.scaled_pools:
                self._hold_in_pool(name, "count", "`min` and `max`", self._after.pools[name].count)

    def _hold_regrouping(self) -> None:
        """Holds pools or static machines that come while others go, which replaces those nodes."""
        before, after = self._before, self._after
        if not any(each(before) - each(after) and each(after) - each(before) for each in (_sorts, _machines)):
            return
        self._hold_new_pools()
        for name in before.pools:
            if name not in self._kept_pools:
                self._pools[name] = written_pool(self._stored.tenant, name)
                self._put_back_retired(name)
                self._waiting.append(f"{_path_of(name)}: its nodes leave")
            elif any(pool == name for pool, _ in _machines(before) ^ _machines(after)):
                old, new = ([*map(str, each.pools[name].addresses or ())] for each in (before, after))
                self._hold_in_pool(name, "addresses", old, new)
                _put_back(self._pools[name], written_pool(self._stored.tenant, name), "hostnames")

    def _hold_hosted_etcd(self) -> None:
        """Holds what restarts a lone member, or joins others to it. The other servers roll without a gap."""
        before, after = self._before.spec.control_plane, self._after.spec.control_plane
        if not self._after.is_hosted or min(before.count, after.count) > 1:
            return
        self._own["controlPlane"] = written = written_pool(self._own, CONTROL_PLANE)
        for key, show in (("count", str), ("cpu", str), ("memory", format_size)):
            if (old := getattr(before, key)) != (new := getattr(after, key)):
                _put_back(written, written_pool(self._stored.tenant, CONTROL_PLANE), key)
                self._waiting.append(_change(f"controlPlane.{key}", show(old), show(new)))
        for key, old in self._stored.hosting.items():
            if old != (new := self._hosting.get(key)):
                self._hosting[key] = old
                self._waiting.append(_change(f"management.hosting.{key}", old, new))

    def _hold_growth(self) -> None:
        self._hold_new_pools()
        for name in self._kept_pools:
            before, after = self._before.pools[name], self._after.pools[name]
            if before.count < after.count:
                self._hold_in_pool(name, "count", before.count, after.count)
            elif before.most < after.most:
                self._hold_in_pool(name, "max", before.most, after.most)

    def _hold_new_pools(self) -> None:
        for name in self._after.pools:
            line = f"{_path_of(name)}: its new nodes join"
            if name not in self._kept_pools and line not in self._waiting:
                del self._pools[name]
                self._waiting.append(line)

    def _held_site(self) -> Written:
        wanted = site_values(self._after, self._pools)
        held = {key: self._stored.site.get(key, new) for key, new in wanted.items()}
        # A network or a grant that is gone is never given back, or new nodes would join it.
        held |= {key: None for key, new in wanted.items() if new is None and isinstance(held[key], dict)}
        self._waiting += [
            _change(f"sites.{self._after.spec.site}.{key}", held[key], new)
            for key, new in wanted.items()
            if held[key] != new
        ]
        return held

    def _hold_in_pool(self, name: str, key: str, old: object, new: object) -> None:
        for each in _SIZE_KEYS if key in _SIZE_KEYS else [key]:
            _put_back(self._pools[name], written_pool(self._stored.tenant, name), each)
        self._waiting.append(_change(f"{_path_of(name)}.{key}", old, new))


def _patches_wait(old: Sequence[Patch], new: Sequence[Patch], held_fields: set[str]) -> bool:
    """Says whether a change of patches takes a reboot, or may rely on a field that waits."""
    if needs_a_reboot(list(map(json.dumps, old)), list(map(json.dumps, new))):
        return True
    return bool(held_fields - _SELF_CONTAINED_FIELDS) and [*_reliant_parts(old)] != [*_reliant_parts(new)]


def _reliant_parts(patches: Iterable[Patch]) -> Iterator[object]:
    for patch in patches:
        if "kind" in patch:
            yield patch
        yield from ((path, value) for path in _RELIANT_PATHS if (value := value_at(patch, path)) is not None)


def _outgrows_quota(held: Tenant[SiteSettings], before: Tenant[SiteSettings]) -> bool:
    return any(
        (limit := getattr(quota, size)) is not None and held.total(size) > max(limit, before.total(size))
        for quota in (held.spec.quota, kind_of(held.site).quota(held))
        for size in ("cpu", "memory", "disk")
    )


def _sorts(tenant: Tenant[SiteSettings]) -> set[tuple[str, object]]:
    """Returns each pool's name, with whether it is static."""
    return {(name, name in tenant.static_pools) for name in tenant.pools}


def _machines(tenant: Tenant[SiteSettings]) -> set[tuple[str, object]]:
    """Returns each static machine's pool, with its address and any name of its own."""
    return {
        (name, (address, pool.hostnames.get(str(address))))
        for name, pool in tenant.static_pools.items()
        for address in pool.addresses or ()
    }


def _put_back(target: Written, stored: Written, key: str) -> None:
    target.pop(key, None)
    if key in stored:
        target[key] = stored[key]


def _key_of(model: TenantFile | Nodes, field: str) -> str:
    return type(model).model_fields[field].alias or to_camel(field)


def _path_of(pool: str) -> str:
    return ".".join(location_of(pool))


def _change(path: str, old: object, new: object) -> str:
    """Names a change, with both values if they are short."""
    before, after = _shown(old), _shown(new)
    return f"{path}: from {before} to {after}" if before and after and before != after else path


def _shown(value: object) -> str:
    if isinstance(value, list):
        items = list(map(_shown, value))
        return f"[{', '.join(items)}]" if all(items) and len(items) <= _MOST_ITEMS_SHOWN else ""
    if isinstance(value, Disk):
        return f"{value.name} {format_size(value.size)}{f' on {value.storage}' if value.storage else ''}"
    if value is None:
        return "the default"
    return str(value) if isinstance(value, str | int | Release) else ""
