"""Checks users' patches before any VM is made. Only talosctl can judge one, so it gets throwaway CAs."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import partial

from tenantry.clients import tenant_secrets
from tenantry.clients.talos.config import ConfigError, Generator, new_secrets
from tenantry.fleet.checks.json_patches import json_patch_problem
from tenantry.fleet.checks.patch_clashes import clashing_parts
from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.encoded_secrets import PLACEHOLDER, without_values
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding
from tenantry.fleet.plan import secret_patches, secret_uses
from tenantry.fleet.plan.cluster import ClusterPlan, Machine
from tenantry.fleet.plan.machine_config import patches
from tenantry.fleet.secret_references import KEY, names_in, references_in

_TRIED_IN_TURN = 10
# Later versions make an RSA key, which takes a second. They all accept this version's secrets.
_THROWAWAY_CONTRACT = "v1.6"
# It passes for a password, for a key in base64, and for NAME=VALUE.
_STAND_IN = "StandInForASecretStandInForASecretStandInAA="
_VARIABLE = re.compile(r"[A-Za-z_][-.\w]*=[^=]")


def validate_patches(cluster: ClusterPlan) -> list[Finding]:
    """Raises a FileError that points at a patch which Talos refuses.

    Returns a warning for a patch that Talos may refuse only for lack of its secrets, as in a pull request.
    """
    tenant, written = cluster.tenant, list(written_patches(cluster.tenant))
    if found := [
        each.finding((), problem) for each in written if (problem := json_patch_problem(each.content))
    ]:
        raise FileError(found)
    samples = {each.pool: each for each in cluster.machines if any(each.pool in one.pools for one in written)}
    if not samples:
        return []
    generator = Generator(
        new_secrets(_THROWAWAY_CONTRACT),
        tenant.name,
        cluster.endpoint,
        cluster.contract,
        str(tenant.settings.kubernetes),
    )
    stand_ins = dict.fromkeys(secret_uses.names(tenant), _STAND_IN)
    values, warnings = tenant_secrets.values_of(tenant), []
    if found := [each for patch in written for each in _nameless_variables(patch, values)]:
        raise FileError(found)
    for pool, machine in samples.items():
        filled = partial(secret_patches.with_values, patches(cluster, machine))
        documents, own = filled(stand_ins | values), [each for each in written if pool in each.pools]
        if not (reason := _validation_error(generator, machine, documents)):
            continue
        culprit = own[-1 - _patches_after_culprit(generator, machine, documents, len(own))]
        if clashes := list(clashing_parts(tenant, culprit)):
            raise FileError(clashes)
        if not names_in(culprit.content):
            reason = without_values(values.values(), reason)
            raise FileError([culprit.finding((), f"Talos refuses this patch: {reason}")])
        if not names_in(culprit.content) <= values.keys():
            warnings.append(culprit.finding((), f"cannot be checked without its secrets. {_quoting(reason)}"))
        else:
            raise FileError([_refusal(culprit, _validation_error(generator, machine, filled(stand_ins)))])
    return sorted(set(warnings))


def _nameless_variables(patch: WrittenPatch, values: Mapping[str, str]) -> Iterator[Finding]:
    """Finds a secret in a service's `environment` that is only the value. Talos would accept it."""
    for location, reference in references_in(patch.content):
        name = reference[KEY]
        if location[:1] == ("environment",) and name in values and not _VARIABLE.match(values[name]):
            yield patch.finding(location, f"the secret {name} is the whole entry; change it to NAME=VALUE")


def _refusal(patch: WrittenPatch, reason_with_stand_ins: str | None) -> Finding:
    """Leaves out Talos's own reason, which may quote a part of a secret."""
    names = " or ".join(sorted(names_in(patch.content)))
    if reason_with_stand_ins is None:
        return patch.finding((), f"Talos refuses the value of the secret {names} here; check its form")
    return patch.finding(
        (), f"Talos refuses this patch, or the value of the secret {names}. {_quoting(reason_with_stand_ins)}"
    )


def _quoting(reason: str) -> str:
    return f"With a stand-in for each secret, Talos says: {reason.replace(_STAND_IN, PLACEHOLDER)}"


def _patches_after_culprit(generator: Generator, machine: Machine, documents: list[str], count: int) -> int:
    """Counts the patches after the one at fault. The `count` patches that users wrote come last.

    The culprit is the one without which, and those after it, the rest is accepted. A patch may be valid only
    with a later one, so the last few are left out one by one, and only a longer list is halved.
    """

    def is_accepted_without(last: int) -> bool:
        return not _validation_error(generator, machine, documents[:-last])

    for last in range(1, min(count, _TRIED_IN_TURN)):
        if is_accepted_without(last):
            return last - 1
    return bisect_left(range(count), True, lo=min(count, _TRIED_IN_TURN), key=is_accepted_without) - 1


def _validation_error(generator: Generator, machine: Machine, documents: list[str]) -> str | None:
    try:
        generator.machine_config(
            machine.name, documents, control_plane=machine.is_control_plane, platform=machine.platform
        )
    except ConfigError as error:
        return error.reason
    return None
