import shutil

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.automation.cli.commands import sandbox as sandbox_command
from tenantry.sites import kind_named, kind_names
from tenantry.toolchain import hosting, kubevirt, openstack, pins
from tenantry.toolchain import tools as toolchain


@click.command()
@click.option("--sandbox", is_flag=True, help="Also install what the sandbox runs, such as Kubernetes.")
@click.option(
    "--build", is_flag=True, help="Build the provider plugins from source, without trying to download."
)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(kind_names()),
    multiple=True,
    help="Also install this kind's own plugin, and with --sandbox its own services. Repeatable.",
)
@options.json
def tools(sandbox: bool, build: bool, kinds: tuple[str, ...], as_json: bool) -> None:
    """Other commands install what they need by themselves. Run this one to fill a CI cache or an image."""
    optional = {name: pins.OPTIONAL_PLUGINS[name] for each in kinds for name in kind_named(each).plugins}
    installed = toolchain.install(terminal.say, sandbox=sandbox, build=build)
    installed = installed.with_plugins(optional, terminal.say, build=build)
    packages = {**pins.TALOS_PACKAGES, **(pins.SANDBOX_PACKAGES if sandbox else {})}
    path = installed.environment()["PATH"]
    rows = [
        ("pulumi", ".".join(map(str, toolchain.pulumi_version(installed.pulumi))), str(installed.pulumi)),
        *(
            (
                f"pulumi-resource-{name}",
                version,
                f"{installed.pulumi_home}/plugins/resource-{name}-v{version}",
            )
            for name, version in (pins.PLUGINS | optional).items()
        ),
        *(
            (name, version, shutil.which(name, path=path))
            for version, names in packages.values()
            for name in names
        ),
        (
            "helm (add-ons)",
            pins.HELM_PACKAGES["kubernetes-helm"][0],
            str(toolchain.helm_program(terminal.say)),
        ),
        ("sops", pins.SOPS_PACKAGES["go-sops"][0], str(toolchain.sops_program(terminal.say))),
        *(_older_servers() if sandbox else ()),
        *(_hosting() if sandbox else ()),
        *(_openstack() if sandbox and "openstack" in kinds else ()),
        *(_kubevirt() if sandbox and "kubevirt" in kinds else ()),
    ]
    if as_json:
        terminal.show_json({name: {"version": version, "path": place} for name, version, place in rows})
    else:
        terminal.show_table(["TOOL", "VERSION", "PATH"], rows)


def _hosting() -> list[tuple[str, str, str]]:
    folder = hosting.hosting_programs(terminal.say)
    return [(f"{name} (hosted)", version, str(folder / name)) for name, version in hosting.versions().items()]


def _openstack() -> list[tuple[str, str, str]]:
    (folder,) = sandbox_command.own_programs("openstack")
    return [("openstack", openstack.version_of("python-openstackclient"), str(folder / "openstack"))]


def _kubevirt() -> list[tuple[str, str, str]]:
    return [("KubeVirt's CRDs", kubevirt.VERSION, str(kubevirt.definitions(terminal.say)))]


def _older_servers() -> list[tuple[str, str, str]]:
    folder = toolchain.older_server_programs(terminal.say)
    return [
        (f"{name} (older)", version, str(folder / name))
        for version, names in pins.OLDER_SANDBOX_PACKAGES.values()
        for name in names
    ]
