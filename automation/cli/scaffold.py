"""The files of a new fleet's repository."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from ipaddress import IPv4Network
from pathlib import Path
from string import Template

from tenantry.clients.connections import certificates_in
from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError, InputError, bullet_list
from tenantry.fleet.loading.fleet import DEFAULT_FOLDER, fleet_from_document

_PROJECT = Path(__file__).parents[1] / "engine" / "project"
_TEMPLATES = Path(__file__).parent / "templates"
_JOBS = {
    "github": {
        f".github/workflows/{job}.yaml": f"github-{job}.yaml" for job in ("validate", "preview", "apply")
    },
    "gitlab": {".gitlab-ci.yml": "gitlab-ci.yaml"},
}
_CA_FILE = "pve-root-ca.pem"
_TALOS_RESOLVERS = ("1.1.1.1", "8.8.8.8")
_IGNORED = (".venv/", ".tenantry/", "__pycache__/", "Pulumi.*.yaml", "*.kubeconfig", "*.talosconfig")

_FLEET = Template("""\
# The operator's file. `tenantry validate` checks it, and `tenantry doctor` checks the site.
apiVersion: tenantry/v1
$state
# With a management cluster, tenants get the Proxmox CCM and CSI driver.
# management:
#   kubeconfig: {env: MANAGEMENT_KUBECONFIG}
sites:
  $site:
    kind: proxmox
    endpoint: $endpoint
    token: {env: PROXMOX_VE_API_TOKEN}
    $ca
    images: local
    bootDisks: local-lvm
    volumes: {type: zfspool, pool: "tank/tenants/{tenant}", size: 500Gi}
    network: {bridge: vmbr0, cidr: $cidr, $layout}
    firewall:
      # Keeps each tenant from its neighbours, the hosts and all private networks.
      isolate: true
      # managementTenant: hub    # if the management cluster is one of the tenants
defaults:
  talos: 1.12.6
  kubernetes: 1.34.3
  dns: [$dns]
""")
_OPTIONS = {"endpoint": "--endpoint", "network": "--cidr or --gateway", "dns": "--dns", "state": "--backend"}


@dataclass(frozen=True)
class FirstSite:
    site: str
    endpoint: str
    ca_file: Path | None
    cidr: str
    gateway: str | None
    dns: Sequence[str]
    backend: str | None


def start_repository(root: Path, first: FirstSite, requirement: str, forges: Sequence[str]) -> list[Path]:
    if not requirement.isprintable():
        raise InputError("--requirement must be one line.")
    fleet = root / DEFAULT_FOLDER
    files = {
        **{root / name: (_PROJECT / name).read_text() for name in ("Pulumi.yaml", "__main__.py")},
        root / "requirements.txt": f"{requirement}\n",
        fleet / "fleet.yaml": _checked(_fleet_file(first)),
        fleet / "tenants" / ".gitkeep": "",
        **{
            root / path: (_TEMPLATES / name).read_text()
            for forge in forges
            for path, name in _JOBS[forge].items()
        },
        **({fleet / _CA_FILE: "".join(certificates_in(first.ca_file))} if first.ca_file else {}),
    }
    if (fleet / "fleet.yml").exists():
        raise InputError(f"{fleet} has a fleet already, so nothing was written.")
    return [*write_new(files), *_ignore(root / ".gitignore")]


def write_new(files: Mapping[Path, str]) -> list[Path]:
    """All of them, or none. One that is there already with the same content is fine."""
    try:
        present = {path for path in files if path.exists()}
        if other := sorted(str(path) for path in present if path.read_bytes() != files[path].encode()):
            raise InputError(
                bullet_list("These exist already, so nothing was written. Move them, or go elsewhere.", other)
            )
        for path in (missing := [path for path in files if path not in present]):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                file.write(files[path])
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return missing


def own_requirement() -> str:
    """From wherever this copy came. By its name alone, pip might fetch a stranger's package."""
    installed = metadata.distribution("tenantry")
    origin = json.loads(installed.read_text("direct_url.json") or "null")
    if origin is None:
        return f"tenantry=={installed.version}"
    if source := origin.get("vcs_info"):
        return f"tenantry @ {source['vcs']}+{origin['url']}@{source['commit_id']}"
    return f"tenantry @ {origin['url']}"


def _fleet_file(first: FirstSite) -> str:
    backend = _scalar(first.backend or "s3://example-state")
    state = f"state: {{backend: {backend}, passphrase: {{env: PULUMI_CONFIG_PASSPHRASE}}}}"
    return _FLEET.substitute(
        state=state if first.backend else f"# {state}",
        site=_scalar(first.site),
        endpoint=_scalar(first.endpoint),
        ca=f"caFile: {_CA_FILE}"
        if first.ca_file
        else f"# caFile: {_CA_FILE}    # a copy of /etc/pve/{_CA_FILE}",
        cidr=_scalar(first.cidr),
        layout=f"prefix: {_prefix(first.cidr)}, "
        + (f"gateway: {_scalar(first.gateway)}" if first.gateway else "vlanBase: 1000"),
        dns=", ".join(map(_scalar, first.dns or _TALOS_RESOLVERS)),
    )


def _prefix(cidr: str) -> int:
    """A /24 for each tenant, unless that leaves room for fewer than seven."""
    with suppress(ValueError):
        return min(max(24, IPv4Network(cidr).prefixlen + 3), 27)
    return 24


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"\w[-\w./]*", text, re.ASCII) else json.dumps(text)


def _checked(text: str) -> str:
    """What is wrong with it came from an option."""
    try:
        fleet_from_document(parse(Path("fleet.yaml"), text.encode()))
    except FileError as error:
        problems = (f"{_option_for(fault.field)}: {fault.message}" for fault in error.findings)
        raise InputError(bullet_list("Nothing was written.", problems)) from None
    return text


def _option_for(field: str) -> str:
    return next((option for key, option in _OPTIONS.items() if key in field), "--site")


def _ignore(path: Path) -> list[Path]:
    try:
        before = path.read_text(errors="replace") if path.exists() else ""
        if missing := [line for line in _IGNORED if line not in before.splitlines()]:
            with path.open("a") as file:
                file.write("\n" * (before[-1:] not in ("", "\n")) + "".join(f"{line}\n" for line in missing))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return [path] if missing else []
