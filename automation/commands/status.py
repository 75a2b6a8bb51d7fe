from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from automation import batch, exit_codes, options, terminal
from automation.runner import Runner
from clients import health
from clients.kubernetes import management_kubeconfig
from fleet.errors import listing
from fleet.loading import load_fleet
from fleet.sites import Site
from fleet.tenant import Tenant


@dataclass(frozen=True)
class Status:
    tenant: str
    state: str
    site: str = ""
    endpoint: str = ""
    nodes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def status(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """It asks the live clusters, and exits 1 unless every tenant is ready."""
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    runner = batch.runner_for(fleet)
    outcomes = batch.run_each(fleet, chosen, lambda tenant, _: _status(runner, tenant), parallel)
    found = [each.result or Status(each.tenant, "Unknown", faults=[str(each.error)]) for each in outcomes]
    if as_json:
        terminal.show_json({"tenants": [asdict(each) for each in found]})
    elif found:
        rows = ([each.tenant, each.state, each.site, len(each.nodes), each.endpoint] for each in found)
        terminal.show_table(["TENANT", "STATE", "SITE", "NODES", "ENDPOINT"], rows)
        for each in (outcome.result for outcome in outcomes):
            if each and each.faults:
                terminal.show(listing(f"\n{each.tenant}:", each.faults))
    batch.finish(
        outcomes, exit_codes.OK if all(each.state == "Ready" for each in found) else exit_codes.FAILED
    )


def _status(runner: Runner, tenant: Tenant[Site]) -> Status:
    stored = runner.stored(tenant)
    kubeconfig = stored.admin_credential("Kubeconfig")
    if stored.is_empty:
        state, faults = (
            "NotCreated",
            [f"{runner.state} does not hold it. If it is new, run `tenantry up`; if not, check `state`"],
        )
    elif not (kubeconfig and stored.nodes):
        state, faults = "NotReady", [f"its first run has not finished; run: tenantry up {tenant.name}"]
    else:
        with health.inspector(kubeconfig, management_kubeconfig(tenant)) as inspector:
            faults = inspector.faults(stored.nodes, tenant.site.workloads(tenant))
        state = "NotReady" if faults else "Ready"
    return Status(
        tenant.name, state, tenant.spec.site, stored.endpoint, [n.name for n in stored.nodes], faults
    )
