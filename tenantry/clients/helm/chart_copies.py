"""Makes a copy of a chart that has some values among its defaults. `fleet.plan.helm_values` says why.

The real `helm` downloads the chart and reads its YAML. A login reaches it through a file that has no name.
"""

import base64
import io
import json
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tenantry.clients import nameless_files
from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan import helm_values
from tenantry.fleet.plan.manifests import json_for_helm
from tenantry.fleet.schema.add_ons import Installation
from tenantry.toolchain import tools

# A chart's files, by their paths inside it.
Files = dict[str, bytes]

# How the description of a copy's release starts. A digest of the values follows.
DESCRIPTION = "Some values are among the chart's defaults:"

_TIMEOUT_SECONDS = 300
_READ_FILES = ("values.yaml", "Chart.yaml", "requirements.yaml")
_READER = {
    "Chart.yaml": b"{apiVersion: v2, name: reader, version: 1.0.0}",
    "templates/read.yaml": b"""{{- $read := dict }}
{{- range $path, $_ := .Files }}{{ $_ := set $read (base $path) ($.Files.Get $path | fromYaml) }}{{ end }}
read: {{ toJson $read | b64enc }}
""",
}


def copy_with_values(wanted: Installation, login: Mapping[str, str]) -> bytes:
    """Returns the archive of a chart whose defaults have the installation's embedded values."""
    with tempfile.TemporaryDirectory() as folder:
        program = _Helm(tools.helm_program(lambda _: None), Path(folder), wanted)
        files = program.pull(login)
        read = program.read_yaml({name: files.get(name, b"") for name in _READ_FILES})
    dependencies = [each for name in _READ_FILES[1:] for each in read[name].get("dependencies") or ()]
    subcharts = {each.get("alias") or each["name"] for each in dependencies}
    subcharts |= {path.split("/")[1] for path in files if path.startswith("charts/")}
    embedded = helm_values.split(wanted.values).embedded
    defaults = helm_values.embedded_in(read["values.yaml"], embedded, subcharts)
    return _packed(files | {"values.yaml": json_for_helm(defaults).encode()})


def empty_chart(wanted: Installation) -> bytes:
    """Returns an archive that does for a preview, which renders nothing."""
    metadata = {"apiVersion": "v2", "name": wanted.chart, "version": wanted.version}
    return _packed({"Chart.yaml": json.dumps(metadata).encode()})


def installed_description(kubeconfig: str, release: ReleaseId) -> str:
    """Returns the description of a release that was installed from a copy, and nothing for any other."""
    with PlainObjects(kubeconfig) as api:
        deployed = (each.description for each in records_of(api, release) if each.is_deployed)
        return next((each for each in deployed if each.startswith(DESCRIPTION)), "")


@dataclass(frozen=True)
class _Helm:
    program: Path
    folder: Path
    wanted: Installation

    def pull(self, login: Mapping[str, str]) -> Files:
        source, repositories = self.wanted.repository, []
        if not source.startswith("oci://"):
            source, repositories = "source", [{"name": "source", "url": source, **login}]
            self._run("repo", "update", "--fail-on-repo-update-fail", repositories=repositories)
        (pulled := self.folder / "pulled").mkdir()
        chart = f"{source}/{self.wanted.chart}", f"--version={self.wanted.version}"
        self._run("pull", *chart, f"--destination={pulled}", repositories=repositories)
        try:
            return _unpacked(next(pulled.iterdir()))
        except tarfile.TarError:
            raise self._failure("what its repository sent is not a chart") from None

    def read_yaml(self, files: Files) -> dict[str, Any]:
        """Has Helm read the files, since no other parser takes every scalar as Helm does."""
        reader = self.folder / "reader.tgz"
        reader.write_bytes(_packed(_READER | {f"files/{name}": each for name, each in files.items()}))
        output = self._run("template", str(reader), repositories=[])
        read = json.loads(base64.b64decode(output.split()[-1]))
        return {name: read[name] or {} for name in files}

    def _run(self, *arguments: str, repositories: list[dict[str, str]]) -> str:
        with nameless_files.holding(json_for_helm({"repositories": repositories}).encode()) as listing:
            try:
                done = subprocess.run(
                    [self.program, *arguments, f"--repository-config={nameless_files.path_of(listing)}"],
                    env={**os.environ, "HELM_CACHE_HOME": str(self.folder), "HELM_PLUGINS": str(self.folder)},
                    capture_output=True,
                    text=True,
                    timeout=_TIMEOUT_SECONDS,
                    pass_fds=[listing.fileno()],
                    stdin=subprocess.DEVNULL,
                )
            except subprocess.TimeoutExpired:
                raise self._failure(f"no answer within {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            # `helm repo update` gives the cause only among its progress, on an indented line.
            causes = [line for line in done.stdout.splitlines() if line.startswith("\t")]
            raise self._failure(one_line(causes[-1] if causes else done.stderr).removeprefix("Error: "))
        return done.stdout

    def _failure(self, cause: str) -> TenantryError:
        wanted = self.wanted
        return TenantryError(
            f"Cannot get chart {wanted.chart} {wanted.version} of add-on {wanted.name} from "
            f"{wanted.repository}: {cause}. Check its `chart` and `version`, and `chartRepositories`."
        )


def _unpacked(archive: Path) -> Files:
    """Reads the files into memory, without the one folder that holds them all."""
    with tarfile.open(archive) as packed:
        return {
            "/".join(PurePosixPath(member.name).parts[1:]): file.read()
            for member in packed
            if member.isfile() and (file := packed.extractfile(member))
        }


def _packed(files: Files) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
