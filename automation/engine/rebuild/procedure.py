"""The steps of `recover`: judge the state, find the cluster's CAs, read what is live, and store that."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tenantry.automation.engine.backups import backup_store_of
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.ownership import require_only_own_resources
from tenantry.automation.engine.rebuild import throwaway, widening
from tenantry.automation.engine.rebuild.adopter import Adopter
from tenantry.automation.engine.rebuild.condition import Condition, is_level_with_the_site, judge
from tenantry.automation.engine.rebuild.hosted import LiveControlPlane
from tenantry.automation.engine.rebuild.present_state import PresentState
from tenantry.automation.engine.rebuild.survey import Survey
from tenantry.automation.engine.runner import Runner, adding_site_remedies
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.clients.kubernetes.inspection import Inspector
from tenantry.clients.scaling.current import with_current_nodes
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.components.type_tokens import RELEASE
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan
from tenantry.fleet.plan.hosted import refusals
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.adoption import Adoption
from tenantry.sites.plans import PlanContext, SitePlan


@dataclass(frozen=True)
class Recovered:
    # Of the state that was found, and what shows it to be outdated.
    condition: Condition
    reasons: list[str] = field(default_factory=list)
    is_rebuilt: bool = False
    # The backup that the CAs are from. None if they are the state's own.
    backup: str | None = None
    # Where the state that was replaced is kept.
    kept: str | None = None


def recover(
    runner: Runner, tenant: Tenant[SiteSettings], recorder: Recorder, backup: str | None
) -> Recovered:
    """Rebuilds the tenant's state unless it is sound. Nothing else is written."""
    with runner.sole_writer(tenant, recorder), adding_site_remedies(tenant):
        present = PresentState.read(runner, tenant, runner.lock_breaker(recorder.note))
        stored = present.stored or StoredStack()
        if stored.site not in (None, tenant.spec.site):
            raise TenantryError(f"Tenant {tenant.name} was made on site {stored.site}; put `site` back.")
        # The state is to hold the machines that exist, and none that is only asked for.
        tenant = with_current_nodes(tenant, recorder.warn, NodeRecord())
        plan, snapshot = _plan(tenant)
        if plan.is_new:
            return _without_a_cluster(present)
        refusals.refuse_switch_on_site(plan.cluster)
        if is_level_with_the_site(stored, plan):
            return Recovered("sound")
        if plan.cluster.api_address == UNALLOCATED and not plan.cluster.never_bootstrapped:
            raise _without_an_endpoint(tenant)
        adoption, management_answers = _adoption(plan, snapshot)
        if pools := widening.larger_pools(plan.cluster, adoption):
            plan, snapshot = _plan(widening.widened(tenant, pools))
            adoption, management_answers = _adoption(plan, snapshot)

        survey, source = _survey_with_live_cas(runner, plan, present, backup)
        live, recorded_serial = survey.cluster(adoption.size_of), plan.cluster.recorded_serial or 0
        condition, reasons = judge(
            present.stored, survey.secrets.fingerprint, recorded_serial, live, adoption
        )
        # A static site has no serial to show this.
        has_live_cas = stored.secrets and stored.secrets.has_ca(survey.secrets.current_fingerprint)
        if condition == "sound" and not has_live_cas:
            condition, reasons = "outdated", ["its CAs have been replaced since"]
        if condition == "sound":
            return Recovered(condition)
        require_only_own_resources(tenant.name, stored)
        if changed := survey.changed_networks():
            raise TenantryError(bullet_list("A cluster's networks cannot change; put them back:", changed))

        recorder.note(f"the state is {condition}; reading what is live")
        hosted = LiveControlPlane.read(plan.cluster, survey.secrets.fingerprint, api_answers=live.api_answers)
        adopter = Adopter(
            plan.cluster,
            survey.secrets,
            live,
            adoption,
            management_answers=management_answers,
            hosted=hosted,
            autoscaler_files=_autoscaler_files(tenant) if management_answers else {},
        )
        deployment = throwaway.live_deployment(runner, tenant, plan, pools, adopter)
        kept = present.replace_with(deployment)
    rebuilt = StoredStack.of(deployment)
    for warning in [
        *adoption.warnings(),
        *_unverified(plan.cluster, survey, adopter),
        *_unmanaged_releases(stored, rebuilt, adopter),
    ]:
        recorder.warn(warning)
    return Recovered(condition, reasons, is_rebuilt=True, backup=source, kept=kept)


def _plan(tenant: Tenant[SiteSettings]) -> tuple[SitePlan, object]:
    """Returns the plan and its snapshot. It needs no quorum, since a restore may be what comes next."""
    site = kind_of(tenant.site)
    snapshot = site.observe(tenant, to_write=False)
    return with_hosted_address(site.plan(tenant, snapshot, PlanContext(purpose="recover"))), snapshot


def _without_an_endpoint(tenant: Tenant[SiteSettings]) -> TenantryError:
    if tenant.is_hosted:
        return TenantryError(
            f"The management cluster has no control plane of {tenant.name}, so nothing was changed. Check "
            f"`management.kubeconfig`. If its namespace is gone, run: tenantry restore {tenant.name}"
        )
    return TenantryError(
        f"The site has no load balancer for the API of {tenant.name}, so nothing was changed. "
        f"To make another and start from a backup, run: tenantry restore {tenant.name} --force"
    )


def _without_a_cluster(present: PresentState) -> Recovered:
    """Deals with a tenant that its site does not have. A damaged state would still stop every command."""
    if present.stored is None:
        return Recovered("damaged", kept=present.set_aside())
    name = present.tenant.name
    raise TenantryError(
        f"Site {present.tenant.spec.site} has no record of {name}, so there is nothing to rebuild its state "
        f"from. `tenantry up {name}` makes a cluster, and `tenantry restore {name}` makes one from a backup."
    )


def _survey_with_live_cas(
    runner: Runner, plan: SitePlan, present: PresentState, asked: str | None
) -> tuple[Survey, str | None]:
    """Finds the CAs that the site's record names and the nodes accept, and the backup that has them."""
    name, recorded_ca = plan.cluster.tenant.name, plan.cluster.recorded_ca
    problems: list[str] = []
    store = backup_store_of(runner, name)

    def candidates() -> Iterator[tuple[Survey, str | None]]:
        if present.stored and present.stored.secrets and not asked:
            yield Survey(plan, present.stored.secrets), None
        # One backup of each cluster that has had this name will do. The newest cluster goes first.
        newest = {
            each.ca: each.name
            for each in store.list_backups()
            if (recorded_ca or each.ca).startswith(each.ca)
        }
        for backup in [asked] if asked else sorted(newest.values(), reverse=True):
            with store.open(backup) as contents:
                secrets = contents.secrets
            yield Survey(plan, secrets), backup
        if not asked and (previous := present.previous().secrets):
            yield Survey(plan, previous), None

    for survey, backup in candidates():
        if mismatch := _mismatch_with_the_record(plan.cluster, survey.secrets):
            if asked:
                raise InputError(f"Backup {asked} is {mismatch}. Leave out --from.")
        # The site's record vouches for them even while every node is down.
        elif survey.is_confirmed or (recorded_ca and not survey.is_contradicted):
            return survey, backup
        else:
            problems = problems or survey.problems
    if problems:
        source = f"backup {asked}" if asked else "its state or its backups"
        heading = f"No node of {name} accepts the CAs of {source}, so nothing was changed."
        raise TenantryError(bullet_list(heading, problems))
    raise TenantryError(
        f"Neither {runner.backend} nor a backup in {store} has the CAs of {name}'s cluster, so nothing was "
        "changed. Check `state` and `backups` in fleet.yaml, or see docs/troubleshooting.md."
    )


def _mismatch_with_the_record(plan: ClusterPlan, secrets: ClusterSecrets) -> str | None:
    if plan.recorded_ca not in (None, secrets.fingerprint):
        return "of another cluster than the one that is live"
    return None if secrets.has_ca(plan.recorded_current_ca) else "from before the CAs were replaced"


def _adoption(plan: SitePlan, snapshot: object) -> tuple[Adoption, bool]:
    """Returns what the site has of the plan, and whether the management cluster answers."""
    tenant = plan.cluster.tenant
    adoption = partial(kind_of(tenant.site).adoption, plan, snapshot)
    if kubeconfig := management_kubeconfig(tenant):
        with suppress(TemporaryError), Inspector(kubeconfig) as management:
            management.require_serving()
            return adoption(partial(management.secret_data, management_namespace(tenant.name))), True
    return adoption(lambda _: {}), False


def _autoscaler_files(tenant: Tenant[SiteSettings]) -> Mapping[str, str]:
    if not (tenant.autoscaler and (kubeconfig := management_kubeconfig(tenant))):
        return {}
    with Inspector(kubeconfig) as management:
        return management.secret_data(management_namespace(tenant.name), autoscaler.RELEASE)


def _unverified(plan: ClusterPlan, survey: Survey, adopter: Adopter) -> Iterator[str]:
    yield from (f"{problem}. The next `up` checks its config" for problem in survey.problems)
    if adopter.unread:
        names = ", ".join(sorted({urn.split("::", 3)[3] for urn in adopter.unread}))
        yield (
            f"these could not be read, and are taken to be as the files say: {names}. "
            f"Once they can be, run: tenantry up {plan.tenant.name} --refresh"
        )


def _unmanaged_releases(former: StoredStack, rebuilt: StoredStack, adopter: Adopter) -> Iterator[str]:
    """Names the Helm releases that only the former state had. Nothing says whether they still exist."""
    known = {*adopter.absent, *(each.urn for each in rebuilt.resources)}
    for each in former.resources:
        if each.type == RELEASE and each.urn not in known:
            yield f"Helm release {each.id} is not in the files. If it is still installed, `helm uninstall` it"
