"""The command `tenantry-hosted`. Each program is a module of this package with a click command `main`."""

import importlib
import logging

import click

# By name, the module of each. One is imported only to run it, since every pod has a memory limit.
_PROGRAMS = {
    "check-isolation": "check_isolation",
    "listen": "listen",
    "prepare-member": "etcd_member",
    "signer": "signer",
}


class _Programs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_PROGRAMS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _PROGRAMS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{_PROGRAMS[cmd_name]}").main
        return command


@click.group(cls=_Programs)
def main() -> None:
    """Tenantry's own programs in the pods of a hosted control plane."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")


if __name__ == "__main__":
    main()
