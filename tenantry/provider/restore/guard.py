"""Keeps a restore from wiping a cluster that works."""

from collections.abc import Mapping

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.route import Route
from tenantry.fleet.schema.backups import RESTORE_FORCE_VARIABLE
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment


def healthy_member(
    secrets: ClusterSecrets, members: Mapping[str, str], environment: Environment = DEFAULT_ENVIRONMENT
) -> str | None:
    """Asks each node, given by name and route, and returns the name of one whose etcd is healthy."""

    def is_healthy(name: str) -> bool:
        try:
            return environment.talos_node(secrets, name, Route.parse(members[name])).etcd().healthy
        except TemporaryError:
            return False

    answers = environment.in_parallel(is_healthy, members)
    return next((name for name, answer in zip(members, answers, strict=True) if answer), None)


def healthy_pod(
    secrets: ClusterSecrets, management: str, tenant: str, environment: Environment = DEFAULT_ENVIRONMENT
) -> str | None:
    """Returns the name of a member of a hosted etcd that is healthy."""
    with environment.hosted_etcd(management, tenant, secrets) as etcd:
        return next((each.name for each in etcd.members() if each.is_healthy), None)


def refusal(tenant: str, member: str, outcome: str, *, is_state_lost: bool) -> TenantryError:
    """Returns the error of a restore that is not forced, and has found a healthy member."""
    recover = f"If only the state is lost, run: tenantry recover {tenant}\n" if is_state_lost else ""
    return TenantryError(
        f"etcd on {member} is healthy, so nothing was {outcome}.\n{recover}"
        "To lose all that etcd has gained since the backup, add --force, or under plain Pulumi set "
        f"{RESTORE_FORCE_VARIABLE}=1."
    )
