import uuid
from collections.abc import Sequence
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.decision import Request
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.fleet.plan.hosted import refusals
from tenantry.fleet.run_variables import ROTATE_CA_VARIABLE, ROTATE_VARIABLE
from tenantry.sites.credentials import own_secrets


@click.command()
@options.tenants
@click.option(
    "--ca", "cas", is_flag=True, help="Replace the Talos and the Kubernetes CA of one tenant instead."
)
@options.fleet
@options.parallel
@options.json
@options.yes
@options.verbose
def rotate(names: tuple[str, ...], cas: bool, folder: Path, parallel: int, as_json: bool, yes: bool) -> None:
    """This is an `up` that deletes the old tokens once the controllers run with the new ones.

    With --ca, every kubeconfig and talosconfig that was issued so far stops working.
    """
    fleet = load_fleet(folder)
    chosen, runs = _with_cas(fleet, names) if cas else (_with_tokens(fleet, names), [{ROTATE_VARIABLE: "1"}])
    cause = f"new {'CAs' if cas else 'tokens'} were asked for"
    request = Request(manual=True, named=bool(names), always_run=True, cause=cause)
    for settings in runs:
        assessor = single_pass.assessor_for(fleet, settings)
        if not yes and (pending := [name for name in chosen if _may_have_changes(assessor, name)]):
            raise InputError(
                f"This would also apply any changes that are pending for {', '.join(pending)}. "
                "See `tenantry preview`, then run `tenantry up` first, or add --yes."
            )
        outcomes = single_pass.reconcile_all(assessor, chosen, request, parallel)
        rotated = {each.tenant for each in outcomes if each.result and each.result.run and not each.error}
        if len(rotated) < len(outcomes):
            break
    if as_json:
        terminal.show_json(
            {"tenants": [each.as_json() | {"rotated": each.tenant in rotated} for each in outcomes]}
        )
    else:
        for each in outcomes:
            state = each.result.record.state.lower() if each.result else "failed"
            summary = f"rotated ({each.tally})" if each.tenant in rotated else f"not rotated: {state}"
            terminal.show(f"{each.tenant}: {summary}")
        for name in sorted(rotated) if cas else ():
            terminal.say(f"Hand out new logins: tenantry kubeconfig {name}, and tenantry talosconfig {name}")
    batch.finish(outcomes, exit_codes.OK if len(rotated) == len(outcomes) else exit_codes.FAILED)


def _with_tokens(fleet: Fleet, names: Sequence[str]) -> list[str]:
    chosen = [
        name
        for name in fleet.names(names)
        if name not in fleet.file.runner.destroy and (name in fleet.findings or fleet.tenant(name).has_ccm)
    ]
    # Tenantry cannot make these. Without names, they are left out as long as there are others.
    given = {
        name: own for name in chosen if name in fleet.tenants and (own := own_secrets(fleet.tenants[name]))
    }
    if given and (names or len(given) == len(chosen)):
        name, (place, *_) = next(iter(given.items()))
        raise InputError(
            f"Tenantry cannot make a token for {name}. Put a new one in {place}, run `tenantry up {name}`, "
            "and then revoke the old one."
        )
    if given:
        terminal.say(f"Left out, since their tokens are yours to replace: {', '.join(given)}")
    chosen = [name for name in chosen if name not in given]
    if tokenless := [name for name in names if name not in chosen]:
        raise InputError(
            f"{', '.join(tokenless)} has no tokens: it has no controllers, or is being destroyed."
        )
    if not chosen:
        raise InputError("No tenant has controllers, so there are no tokens to rotate.")
    return chosen


def _with_cas(fleet: Fleet, names: Sequence[str]) -> tuple[list[str], list[dict[str, str]]]:
    """Returns the one tenant, and the settings of each run that it takes to give it new CAs."""
    if len(names) != 1:
        raise InputError("--ca locks out everyone who holds a certificate, so it takes exactly one tenant.")
    name, runner = names[0], batch.runner_for(fleet)
    stored = runner.stored(fleet.tenant(name))
    if name in fleet.file.runner.destroy:
        raise InputError(f"{name} is being destroyed, so it gets no new CAs.")
    if stored.is_hosted:
        raise refusals.refused_rotation(name)
    if not (stored.secrets and stored.nodes):
        raise TenantryError(
            f"{runner.backend} holds no cluster of {name}. "
            f"If it is live and its state is lost, run: tenantry recover {name}"
        )
    request = {ROTATE_CA_VARIABLE: uuid.uuid4().hex[:12]}
    # Finishing is not enough: a certificate of that rotation's CAs may be the one that has leaked.
    if stored.secrets.former:
        terminal.say(f"Finishing the rotation that an earlier run of {name} began, and then making new CAs.")
        return [name], [{}, request]
    return [name], [request]


def _may_have_changes(assessor: Assessor, name: str) -> bool:
    """Says whether a run might also apply edits that are still pending."""
    inputs, record = assessor.desired.inputs_of(name), assessor.record_of(name)
    if inputs is None or assessor.desired.settings.policy_for(name).paused:
        return False  # The tenant will not be run at all.
    if record.deferred and assessor.may_disrupt(name):
        return True  # It would apply what has waited for this window.
    return not (assessor.stores.records.are_shared and record.applied and record.applied.inputs == inputs)
