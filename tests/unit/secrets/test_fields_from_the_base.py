"""A pull request's preview takes each field of fleet.yaml either from the base or from the branch."""

from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from tenantry.fleet.loading.proposals import KEYS_FROM_BASE, RUNNER_KEYS_FROM_BASE
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.runner import RunnerSettings
from tenantry.fleet.schema.secret_templates import SecretTemplate
from tenantry.fleet.schema.values import SecretRef, checked_url
from tenantry.sites import kind_named, kind_names

# A field belongs here only if it says nothing of where a secret is, who gets it, or what the preview dials.
FROM_THE_BRANCH = {
    "fleet": "apiVersion defaults minimum readyTimeout",
    "runner": "drift paused heal replaceAfter windows tenants destroy waves canaries intervals",
    "proxmox": """
        limits vmidBase hosts draining lost poweredOff images bootDisks bootDisksByHost dataDisks volumes
        volumeClasses network networks firewall overcommit cpuType quota controllers tenants
    """,
    "cloudstack": """
        limits zone serverTypes network networkOffering diskOffering adminNetworks quota volumes csiNodeKey
        userDataLimit controllers tenants
    """,
    "hetzner": """
        limits locations serverTypes loadBalancerType network adminNetworks quota projectLimits controllers
        tenants
    """,
    "kubevirt": """
        limits hostCluster reachable diskClass volumeClasses talosService nodeSelector allowance quota
        controllers tenants
    """,
    "openstack": """
        limits roles externalNetwork octavia loadBalancerProvider locations serverTypes antiAffinity
        imageImport volumes network adminNetworks quota controllers tenants
    """,
    "static": "limits tenants",
}
# Their own fields are classed.
MIXED = {"runner", "sites"}
# These are for the nodes. A preview does not dial them.
NODES_URLS = {"defaults.proxy.http", "defaults.proxy.https", "defaults.registryMirrors"}

KINDS = {name: kind_named(name).settings_model for name in kind_names()}
PARTS = {
    "fleet": (FleetFile, KEYS_FROM_BASE),
    "runner": (RunnerSettings, RUNNER_KEYS_FROM_BASE),
    **{name: (model, model.connection_keys) for name, model in KINDS.items()},
}


def sensitive_fields(annotation, path):
    """Yields the path of each secret's place, file or URL within a type."""
    is_class = isinstance(annotation, type)
    if (is_class and issubclass(annotation, Path | SecretRef | SecretTemplate)) or getattr(
        annotation, "func", None
    ) is checked_url:
        yield path
    elif is_class and issubclass(annotation, BaseModel):
        for field in annotation.model_fields.values():
            yield from sensitive_fields(field.rebuild_annotation(), f"{path}.{field.alias}".lstrip("."))
    else:
        for inner in get_args(annotation):
            yield from sensitive_fields(inner, path)


@pytest.mark.parametrize("part", PARTS)
def test_every_field_is_classed_one_way_or_the_other(part):
    (model, from_base), from_branch = PARTS[part], FROM_THE_BRANCH[part].split()
    assert {*from_base}.isdisjoint(from_branch)
    assert {field.alias for field in model.model_fields.values()} - {
        *from_base,
        *from_branch,
        *MIXED,
    } == set()


@pytest.mark.parametrize("part", PARTS)
def test_no_secret_file_or_url_comes_from_the_branch(part):
    model, from_base = PARTS[part]
    found = set(sensitive_fields(model, ""))
    assert found, "the search finds nothing"
    whole = tuple(f"{key.replace('.*.', '.')}." for key in from_base)
    found = {path for path in found if not f"{path}.".startswith(whole)}
    assert {path for path in found if path.split(".")[0] not in {*from_base, *MIXED}} - NODES_URLS == set()
