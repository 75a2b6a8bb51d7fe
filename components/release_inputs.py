"""The inputs that give an add-on's release its chart and its values. Users' state holds them."""

import json
from pathlib import Path
from typing import Any

from tenantry.clients.helm import chart_copies
from tenantry.components import project_files
from tenantry.components.releases import PACKAGE, portable_path
from tenantry.components.secret_values import SecretValues
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.plan import helm_values, manifests
from tenantry.fleet.schema.add_ons import Installation

_MANIFESTS = PACKAGE / "charts" / "manifests"
# Stacks store paths in this folder.
_COPIES = Path(".tenantry/charts")


def chart_and_values(wanted: Installation, secrets: SecretValues) -> dict[str, Any]:
    if not wanted.chart:
        values = secrets.resolved(wanted, wanted.manifests, manifests.chart_values)
        return {"chart": portable_path(_MANIFESTS), "values": values}
    sent, embedded = helm_values.split(wanted.values)
    common = {
        "version": wanted.version,
        # By way of JSON, since a number in the files also remembers its spelling.
        "values": secrets.resolved(wanted, sent, lambda values: json.loads(json.dumps(values))),
        "allow_null_values": helm_values.needs_null_values(sent) or None,
    }
    if embedded:
        # The plugin compares only the chart's path, and Helm's record has only the description.
        mark = digest([wanted.repository, wanted.version, embedded])[:16]
        chart = _chart_copy(wanted, _COPIES / f"{wanted.chart}-{mark}.tgz", secrets)
        return {"chart": chart, "description": f"{chart_copies.DESCRIPTION} {mark}", **common}
    if wanted.repository.startswith("oci://"):
        return {"chart": f"{wanted.repository}/{wanted.chart}", **common}
    login = {key: secrets.resolved(wanted, each, str) for key, each in wanted.login.items()}
    return {"chart": wanted.chart, "repository_opts": {"repo": wanted.repository, **login}, **common}


def _chart_copy(wanted: Installation, path: Path, secrets: SecretValues) -> str:
    """Writes the copy, and returns its path as the plugin takes it."""
    if (login := secrets.plain(wanted.login)) is None:  # in the preview of a pull request
        archive = chart_copies.empty_chart(wanted)
    else:
        archive = chart_copies.copy_with_values(wanted, login)
    project_files.put(path, lambda draft: draft.write_bytes(archive))
    return f"./{path}"
