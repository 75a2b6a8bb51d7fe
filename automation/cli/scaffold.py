"""Writes the files of a new fleet's repository."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from string import Template

from tenantry.clients.connections import certificates_in
from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError, InputError, bullet_list
from tenantry.fleet.loading.fleet import DEFAULT_FOLDER, fleet_from_document
from tenantry.sites import kind_named, kind_names
from tenantry.sites.scaffolds import FirstSite, yaml_scalar

KINDS = {name: scaffold for name in kind_names() if (scaffold := kind_named(name).scaffold)}

_PROJECT = Path(__file__).parents[1] / "engine" / "project"
_TEMPLATES = Path(__file__).parent / "templates"
_JOBS = ("validate", "preview", "apply")
CI_FILES = {
    "forgejo": {f".forgejo/workflows/{job}.yaml": f"gitea-{job}.yaml" for job in _JOBS},
    "gitea": {f".gitea/workflows/{job}.yaml": f"gitea-{job}.yaml" for job in _JOBS},
    "github": {f".github/workflows/{job}.yaml": f"github-{job}.yaml" for job in _JOBS},
    "gitlab": {".gitlab-ci.yml": "gitlab-ci.yaml"},
}
_TALOS_RESOLVERS = ("1.1.1.1", "8.8.8.8")
_GITIGNORE_LINES = (".venv/", ".tenantry/", "__pycache__/", "Pulumi.*.yaml", "*.kubeconfig", "*.talosconfig")

_FLEET_TEMPLATE = Template("""\
# The operator's file. `tenantry validate` checks it, and `tenantry doctor` checks the site.
apiVersion: tenantry/v1
$state
${management}sites:
  $site:
${settings}defaults:
  talos: 1.12.6
  kubernetes: 1.34.3
  dns: [$dns]
$defaults""")
_MANAGEMENT = Template("""\
# With a management cluster, tenants get the $title CCM and CSI driver.
# management:
#   kubeconfig: {env: MANAGEMENT_KUBECONFIG}
""")
_HOSTING = Template("""\
# This cluster runs the tenants' control planes, and the $title CCM and CSI controller.
management:
  kubeconfig: {env: MANAGEMENT_KUBECONFIG}
  hosting:
    image: registry.example.com/tenantry-hosted:1    # build and push it: see docs/hosted.md
""")
_OPTION_BY_FIELD = {
    "endpoint": "--endpoint",
    "network": "--cidr or --gateway",
    "dns": "--dns",
    "state": "--backend",
}


def create_repository(
    root: Path, first_site: FirstSite, requirement: str, forges: Sequence[str]
) -> list[Path]:
    """Writes a fleet's repository under `root`, and returns the files that it wrote."""
    if not requirement.isprintable():
        raise InputError("--requirement must be one line.")
    fleet = root / DEFAULT_FOLDER
    files = {
        **{root / name: (_PROJECT / name).read_text() for name in ("Pulumi.yaml", "__main__.py")},
        root / "requirements.txt": f"{requirement}\n",
        fleet / "fleet.yaml": _validated(_fleet_file(first_site)),
        fleet / "tenants" / ".gitkeep": "",
        **{
            root / path: _ci_file(name, first_site.kind)
            for forge in forges
            for path, name in CI_FILES[forge].items()
        },
    }
    if first_site.ca_file:
        files[fleet / KINDS[first_site.kind].ca_file] = "".join(certificates_in(first_site.ca_file))
    if (fleet / "fleet.yml").exists():
        raise InputError(f"{fleet} has a fleet already, so nothing was written.")
    return [*write_new_files(files), *_extend_gitignore(root / ".gitignore")]


def write_new_files(files: Mapping[Path, str]) -> list[Path]:
    """Writes the files that are missing, and returns their paths.

    If any of them exists with other content, it writes none.
    """
    try:
        present = {path for path in files if path.exists()}
        if conflicting := sorted(str(path) for path in present if path.read_bytes() != files[path].encode()):
            raise InputError(
                bullet_list(
                    "These exist already, so nothing was written. Move them, or go elsewhere.", conflicting
                )
            )
        for path in (missing := [path for path in files if path not in present]):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                file.write(files[path])
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return missing


def own_requirement(kind: str) -> str:
    """Returns a pip requirement for the source that this copy of Tenantry was installed from.

    By the name alone, pip might fetch a stranger's package.
    """
    installed = metadata.distribution("tenantry")
    origin = json.loads(installed.read_text("direct_url.json") or "null")
    name = f"tenantry[{extra}]" if (extra := KINDS[kind].extra) else "tenantry"
    if origin is None:
        return f"{name}=={installed.version}"
    if source := origin.get("vcs_info"):
        return f"{name} @ {source['vcs']}+{origin['url']}@{source['commit_id']}"
    return f"{name} @ {origin['url']}"


def _fleet_file(first_site: FirstSite) -> str:
    backend = yaml_scalar(first_site.backend or "s3://example-state")
    state = f"state: {{backend: {backend}, passphrase: {{env: PULUMI_CONFIG_PASSPHRASE}}}}"
    kind = KINDS[first_site.kind]
    return _FLEET_TEMPLATE.substitute(
        state=state if first_site.backend else f"# {state}",
        site=yaml_scalar(first_site.site),
        management=(_HOSTING if kind.needs_hosting else _MANAGEMENT).substitute(title=kind.title),
        settings=kind.settings(first_site),
        defaults="".join(f"  {line}\n" for line in kind.defaults),
        dns=", ".join(map(yaml_scalar, first_site.dns or _TALOS_RESOLVERS)),
    )


def _ci_file(name: str, kind: str) -> str:
    """Returns a CI template, with the site's secrets in place of its line `# SITE SECRETS FOR job`."""

    def site_secrets(line: re.Match[str]) -> str:
        return "\n".join(line[1] + each for each in KINDS[kind].job_secrets[line[2]])

    return re.sub(r"(?m)^( +)# SITE SECRETS FOR (\w+)$", site_secrets, (_TEMPLATES / name).read_text())


def _validated(text: str) -> str:
    """Returns the text of fleet.yaml if it is valid, and otherwise names the options at fault."""
    try:
        fleet_from_document(parse(Path("fleet.yaml"), text.encode()))
    except FileError as error:
        problems = (f"{_option_for(finding.field)}: {finding.message}" for finding in error.findings)
        raise InputError(bullet_list("Nothing was written.", problems)) from None
    return text


def _option_for(field: str) -> str:
    return next((option for key, option in _OPTION_BY_FIELD.items() if key in field), "--site")


def _extend_gitignore(path: Path) -> list[Path]:
    """Appends the lines that the file lacks, and returns its path if there were any."""
    try:
        before = path.read_text(errors="replace") if path.exists() else ""
        if missing := [line for line in _GITIGNORE_LINES if line not in before.splitlines()]:
            with path.open("a") as file:
                if before and not before.endswith("\n"):
                    file.write("\n")
                file.writelines(f"{line}\n" for line in missing)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return [path] if missing else []
