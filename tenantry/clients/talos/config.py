"""Makes and checks Talos secrets and machine configs. This needs no node."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenantry.clients.talos import talosctl
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.talos.talosctl import FileArgument
from tenantry.fleet.errors import InputError, TenantryError


class ConfigError(InputError):
    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f"Talos refuses the config of {node}: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class Generator:
    """Makes one cluster's machine configs for one Kubernetes version."""

    secrets: ClusterSecrets
    cluster: str
    endpoint: str
    contract: str
    kubernetes: str

    def machine_config(self, node: str, patches: Sequence[str], *, control_plane: bool, platform: str) -> str:
        """Returns a node's config, which `talosctl validate --strict` has accepted."""
        role = "control-plane" if control_plane else "worker"
        generated = talosctl.run(
            *(
                "gen",
                "config",
                self.cluster,
                self.endpoint,
                "--with-secrets",
                FileArgument(self.secrets.text),
            ),
            *("--talos-version", self.contract, "--kubernetes-version", self.kubernetes),
            *("--with-docs=false", "--with-examples=false", "--output", "-"),
            *("--output-types", role.replace("-", "")),
            *(FileArgument(patch, prefix=f"--config-patch-{role}=@") for patch in patches),
        )
        checked = generated
        if generated.ok:
            mode = "metal" if platform == "metal" else "cloud"
            checked = talosctl.run(
                "validate", "--strict", "--mode", mode, "--config", FileArgument(generated.output)
            )
        if not checked.ok:
            raise ConfigError(node, checked.reason)
        return generated.output


def new_secrets(contract: str) -> ClusterSecrets:
    """Makes the CAs and keys of a new cluster."""
    result = talosctl.run(
        "gen", "secrets", "--talos-version", contract, "--force", "--output-file", "/dev/stdout"
    )
    if not result.ok:
        raise TenantryError(f"talosctl could not make the cluster's secrets: {result.reason}")
    return ClusterSecrets(result.output)


def secrets_in(control_plane_config: str) -> ClusterSecrets:
    """Returns the secrets that a control-plane node's config was made from, or raises ValueError."""
    source = FileArgument(control_plane_config, prefix="--from-controlplane-config=")
    result = talosctl.run("gen", "secrets", source, "--output-file", "-")
    if not result.ok:  # talosctl may quote the file, keys included
        raise ValueError("talosctl finds no secrets in the config")
    return ClusterSecrets(result.output)


def canonical(node: str, config: str) -> str:
    """Returns a config as talosctl writes it, so that equal values are spelt alike."""
    nothing = FileArgument('{"machine": {}}', prefix="--patch=@")
    result = talosctl.run("machineconfig", "patch", FileArgument(config), nothing)
    if not result.ok:
        raise TenantryError(f"talosctl cannot read the config of {node}. It may be of a newer Talos.")
    return result.output
