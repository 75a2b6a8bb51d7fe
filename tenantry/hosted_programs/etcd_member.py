"""`prepare-member` runs before each member of etcd, and ends once that may start.

A member with data starts as it is. One without joins a healthy cluster by itself. It cannot tell a new
tenant from one whose volumes are lost, so it starts a cluster only on the runner's order, as Talos does.
"""

import json
import logging
import signal
import ssl
import sys
import threading
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import click

from tenantry.hosted_programs.etcd_api import CLIENT_PORT, EtcdApi
from tenantry.hosted_programs.etcd_empty_member import EmptyMember
from tenantry.hosted_programs.etcd_orders import OrderServer
from tenantry.hosted_programs.etcd_volume import Credentials, Volume

_log = logging.getLogger(__name__)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PAUSE_SECONDS, _CALL_SECONDS = 0.5, 5


@click.command()
@click.option("--name", required=True, help="This member's name.")
@click.option("--member", "members", multiple=True, metavar="NAME=HOST", help="Each that there can be.")
@click.option("--cluster", required=True, metavar="HOST", help="Where the healthy members answer.")
@click.option("--volume", "root", required=True, type=click.Path(exists=True, writable=True, path_type=Path))
@click.option("--ca", required=True, type=_FILE)
@click.option("--certificate", required=True, type=_FILE)
@click.option("--key", required=True, type=_FILE)
@click.option(
    "--settings", default="{}", type=json.loads, metavar="JSON", help="More of etcd's configuration."
)
@click.option("--address", default="0.0.0.0", help="Where this program and etcd listen.")
def main(
    name: str,
    members: tuple[str, ...],
    cluster: str,
    root: Path,
    ca: Path,
    certificate: Path,
    key: Path,
    settings: dict[str, object],
    address: str,
) -> None:
    """Prepares a member of etcd, and writes VOLUME/data/member/config.json for it."""
    hosts = {member: host for member, _, host in (each.partition("=") for each in members)}
    if not hosts.get(name):
        raise click.UsageError(f"No --member gives the host of {name}.")
    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    volume = Volume(root, name, hosts, address, Credentials(ca, certificate, key), settings)
    try:
        if volume.has_data:
            volume.keep()
            _log.info("starting from the volume's data")
        else:
            _await_data(volume, cluster)
    except OSError as error:
        raise click.ClickException(f"Cannot prepare {name}: {error}") from None


def _await_data(volume: Volume, cluster: str) -> None:
    as_client = _tls(ssl.PROTOCOL_TLS_CLIENT, volume.credentials)
    api = EtcdApi(
        lambda: closing(HTTPSConnection(cluster, CLIENT_PORT, timeout=_CALL_SECONDS, context=as_client))
    )
    member, done = EmptyMember(volume, api), threading.Event()

    def keep_trying_to_join() -> None:
        while not member.try_to_join():
            if done.wait(_PAUSE_SECONDS):
                return
        done.set()

    server = OrderServer(volume.address, _tls(ssl.PROTOCOL_TLS_SERVER, volume.credentials), member, done)
    for work in (server.serve_forever, keep_trying_to_join):
        threading.Thread(target=work, daemon=True).start()
    done.wait()


def _tls(protocol: int, credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(credentials.ca)
    context.load_cert_chain(credentials.certificate, credentials.key)
    return context
