"""A real Knot on loopback, which takes dynamic updates of one zone."""

import base64
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dns.message
import dns.query
import dns.rcode
import dns.tsig
import dns.update

from tests.support import debian
from tests.support.site import eventually, listens

ZONE = "example.com"
SECRET = base64.b64encode(b"planted-tsig-secret-0123456789ab").decode()

_CONFIG = """
server:
  listen: {address}@{port}
  rundir: {folder}
  background-workers: 1
  tcp-workers: 1
  udp-workers: 1
database:
  storage: {folder}
key:
  - id: tenantry
    algorithm: hmac-sha256
    secret: {secret}
  - id: reader
    algorithm: hmac-sha256
    secret: {secret}
acl:
  - id: update
    key: tenantry
    action: update
  - id: transfer
    key: reader
    action: transfer
zone:
  - domain: {zone}
    file: {folder}/zone
    acl: [update, transfer]
"""
_RECORDS = "@ 300 SOA ns hostmaster 1 3600 600 86400 60\n@ 300 NS ns\nns 300 A 127.0.0.1\n"


@dataclass(frozen=True)
class Knot:
    address: str
    port: int

    def settings(self):
        """Returns the zone's entry in `dnsZones`."""
        where = {"server": self.address, "port": self.port}
        return {"kind": "rfc2136", **where, "keyName": "tenantry", "secret": {"env": "DNS_CREDENTIAL"}}

    def lookup(self, name, kind="A"):
        return sorted(each.to_text() for records in self._answer(name, kind) for each in records)

    def ttl(self, name, kind):
        return self._answer(name, kind)[0].ttl

    def add_by_hand(self, name, kind, value):
        self._by_hand("add", name, 300, kind, value)

    def delete_by_hand(self, name):
        self._by_hand("delete", name, "A")

    def version(self):
        """Returns something that every write changes."""
        return self.lookup(ZONE, "SOA")

    def _answer(self, name, kind):
        return dns.query.tcp(dns.message.make_query(name, kind), self.address, 30, self.port).answer

    def _by_hand(self, verb, name, *record):
        update = dns.update.UpdateMessage(ZONE, keyring=dns.tsig.Key("tenantry", SECRET))
        getattr(update, verb)(f"{name}.", *record)
        assert dns.query.tcp(update, self.address, 30, self.port).rcode() == dns.rcode.NOERROR


@contextmanager
def serving():
    root = debian.unpacked("knot", "knot")
    libraries = ":".join(map(str, root.glob("lib/*-linux-gnu")))
    # Knot gets its port only when it starts, so the address is one that nothing else here uses.
    with socket.create_server(("127.3.0.3", 0)) as probe:
        address, port = probe.getsockname()
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "zone").write_text(_RECORDS)
        (folder / "conf").write_text(
            _CONFIG.format(address=address, port=port, folder=folder, secret=SECRET, zone=ZONE)
        )
        command, environment = [root / "sbin/knotd", "-c", folder / "conf"], {"LD_LIBRARY_PATH": libraries}
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
        ):

            def is_up():
                assert server.poll() is None, (folder / "log").read_text()
                return listens(address, port) and Knot(address, port).version()

            try:
                eventually(is_up)
                yield Knot(address, port)
            finally:
                server.kill()
