"""Puts a tenant's secrets in the place of its `{$secret: NAME}` references, as secret Outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import pulumi

from tenantry.clients import tenant_secrets
from tenantry.components.component import Component
from tenantry.components.own_resource import OwnResource
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.plan import secret_patches, secret_uses
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.installations import ordered_installations
from tenantry.fleet.schema.add_ons import Installation
from tenantry.fleet.secret_references import names_in, replaced
from tenantry.provider import talos
from tenantry.provider.rollout.node_spec import NodeSpec

R = TypeVar("R")


class SecretValues:
    """For a tenant that uses no secret, it declares nothing, and each method returns plain data."""

    def __init__(self, plan: ClusterPlan, after: Sequence[pulumi.Resource], parent: Component) -> None:
        tenant = plan.tenant
        self._stored: OwnResource | None = None
        self._values = tenant_secrets.values_of(tenant)
        if not secret_uses.names(tenant):
            return
        sources = dict.fromkeys(sorted(secret_uses.names(tenant)), "")
        sources |= dict.fromkeys(secret_uses.granted(tenant), "fleet.yaml")
        sources |= {name: digest(ciphertext) for name, ciphertext in secret_uses.own(tenant).items()}
        given = {name: pulumi.Output.secret(each) for name, each in self._values.items()}
        self._stored = OwnResource(
            talos.SecretValues,
            "secret-values",
            parent,
            after,
            sources=sources,
            releases={
                each.name: digest(asdict(each))
                for each in ordered_installations(plan)
                if names_in(vars(each))
            },
            given=None if tenant.is_unreviewed else given,
        )

    def counted_in(self, whole: str) -> pulumi.Input[str]:
        """Returns a digest that also changes whenever a secret does."""
        return self._by_revisions(lambda revisions: digest([whole, revisions]) if revisions else whole)

    def node_specs(self, specs: Mapping[str, NodeSpec]) -> pulumi.Input[dict[str, dict[str, Any]]]:
        """Returns the roster's nodes. Their patches hold each secret's revision, and not its value."""
        return self._by_revisions(
            lambda revisions: {
                name: each.with_revisions(revisions).model_dump() for name, each in specs.items()
            }
        )

    def for_nodes(self, specs: Mapping[str, NodeSpec]) -> dict[str, pulumi.Output[str]] | None:
        """Returns the values that these nodes' patches take, or None if they take none."""
        if self._stored is None:
            return None
        stored = self._stored.output("values")

        def value_of(name: str) -> pulumi.Output[str]:
            return pulumi.Output.secret(stored.apply(lambda values: values.get(name, pulumi.UNKNOWN)))

        patches = list({text for each in specs.values() for text in each.patches})
        return {name: value_of(name) for name in sorted(secret_patches.names(patches))} or None

    def resolved(self, release: Installation, data: Any, render: Callable[[Any], R]) -> pulumi.Input[R]:
        """Returns what `render` makes of a part of the release, such as its values, with its secrets."""
        if self._stored is None or not (names := names_in(data)):
            return render(data)

        def resolve(values: Mapping[str, str], withheld_from: Sequence[str]) -> Any:
            if release.name in withheld_from or not names <= values.keys():
                return pulumi.UNKNOWN
            return render(replaced(data, values.__getitem__))

        stored = pulumi.Output.all(self._stored.output("values"), self._stored.output("withheld_from"))
        return pulumi.Output.secret(stored.apply(lambda both: resolve(*both)))

    def plain(self, data: Any) -> Any:
        """Returns the data with its secrets, for the program's own use, or None in a pull request."""
        return replaced(data, self._values.__getitem__) if names_in(data) <= self._values.keys() else None

    def in_patches(self, patches: Sequence[str]) -> pulumi.Input[list[str]]:
        """Returns a node's patches with their secrets, for the config that it boots with.

        Only the state has a secret that the files have dropped, and that a patch needs until the next window.
        """
        if self._stored is None:
            return list(patches)
        stored = self._stored.output("values")
        return pulumi.Output.secret(stored.apply(partial(secret_patches.with_values, patches)))

    def _by_revisions(self, make: Callable[[dict[str, int]], R]) -> R | pulumi.Output[R]:
        if self._stored is None:
            return make({})
        # Pulumi's numbers are floats.
        return self._stored.output("revisions").apply(
            lambda revisions: make({name: int(each) for name, each in revisions.items()})
        )
