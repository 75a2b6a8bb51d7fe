"""Judges a tenant's state by what is live. Nothing here does I/O."""

from collections.abc import Iterator
from typing import Literal

from tenantry.automation.engine.rebuild.as_built import LiveCluster
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.sites.adoption import Adoption
from tenantry.sites.plans import SitePlan

Condition = Literal["sound", "lost", "damaged", "outdated"]


def is_level_with_the_site(stored: StoredStack, plan: SitePlan) -> bool:
    """Says whether the site's record alone shows the state to be sound, so that no node need be asked."""
    cluster = plan.cluster
    existing = {machine.name for machine in cluster.machines} - plan.new_machines.keys()
    return (
        stored.ca == cluster.recorded_ca
        and 0 < (cluster.recorded_serial or 0) <= stored.serial
        and not stored.has_only_a_backups_cas
        and existing <= stored.node_specs.keys()
    )


def judge(
    stored: StoredStack | None, live_ca: str, recorded_serial: int, live: LiveCluster, site: Adoption
) -> tuple[Condition, list[str]]:
    """Returns the condition of a state, which is None if it is damaged, and what shows it to be outdated."""
    if stored is None:
        return "damaged", []
    if stored.ca is None or stored.has_only_a_backups_cas:
        return "lost", []
    if stored.ca != live_ca:
        return "outdated", ["it holds the CAs of another cluster"]
    if stored.serial < recorded_serial:
        return "outdated", [f"its serial is {stored.serial}, and the site's is {recorded_serial}"]
    if not (stored.serial or site.is_current(stored.on_site.record)):
        return "outdated", ["its copy of the site's record is not the one on the site"]
    missed = list(_missed_by(stored, live))
    return "outdated" if missed else "sound", missed


def _missed_by(stored: StoredStack, live: LiveCluster) -> Iterator[str]:
    """Says what has happened to the nodes that the state knows nothing of, where no serial can tell.

    A run that failed halfway leaves a node between the state's last two specs, and the next run finishes it.
    """
    known = stored.node_specs
    for name, spec in sorted(live.nodes.items()):
        if name not in known:
            yield f"it lacks {name}"
        elif name not in live.unsettled:
            for field in ("talos", "schematic", "kubernetes"):
                if (value := getattr(spec, field)) not in [each[field] for each in known[name]]:
                    yield f"{name} runs {field} {value}"
    settled = {node.name for node in stored.nodes} & {node.name for node in stored.intended_nodes}
    if live.api_answers:
        yield from (f"{name} has left" for name in sorted(settled - live.nodes.keys()))
