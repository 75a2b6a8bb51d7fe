"""What `tenantry init` writes for a Hetzner site."""

from string import Template

from tenantry.fleet.errors import InputError
from tenantry.sites.hetzner.settings import PUBLIC_ENDPOINT
from tenantry.sites.scaffolds import FirstSite, Scaffold, yaml_scalar

_SETTINGS = Template("""\
    kind: hetzner
    endpoint: $endpoint
    # Each tenant has a project of its own. The token of acme's is in HCLOUD_TOKEN_ACME.
    token: {env: "HCLOUD_TOKEN_{tenant}"}
    # The first is where a pool goes unless it names another.
    locations: [fsn1, nbg1, hel1]
    network: $cidr
    # adminNetworks: [198.51.100.0/24]    # who may reach the Talos API; the default is anywhere
    # discovery: https://discovery.example.com    # for tenants with static machines or in several zones
""")


def _settings(first_site: FirstSite) -> str:
    for option, value in (("--ca-file", first_site.ca_file), ("--gateway", first_site.gateway)):
        if value:
            raise InputError(f"{option} is for a Proxmox site. Leave it out, or leave out --kind.")
    return _SETTINGS.substitute(endpoint=yaml_scalar(first_site.endpoint), cidr=yaml_scalar(first_site.cidr))


SCAFFOLD = Scaffold(
    title="Hetzner",
    endpoint=PUBLIC_ENDPOINT,
    settings=_settings,
    # A job gets only the secrets that it names, and each tenant has a token of its own.
    job_secrets={
        "apply": [
            "# One such line for each tenant, with the token of its project.",
            "# HCLOUD_TOKEN_ACME: ${{ secrets.HCLOUD_TOKEN_ACME }}",
        ],
        "preview": [
            "# One such line for each tenant, with a read-only token of its project.",
            "# HCLOUD_TOKEN_ACME: ${{ secrets.HCLOUD_PREVIEW_TOKEN_ACME }}",
        ],
    },
    first_commands="new NAME, site-setup NAME, and doctor",
    extra="hetzner",
)
