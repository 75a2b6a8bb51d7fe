"""A member's volume: its data, and the configuration with which etcd starts on it."""

import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenantry.hosted_programs.etcd_api import CLIENT_PORT, HEALTH_PORT, PEER_PORT, EtcdError

# A restore's revision grows with the time, faster than any cluster writes. So it is later than all that a
# client has seen, also if that client saw an earlier restore.
_REVISIONS_PER_SECOND = 10_000
_LEAST_BUMP = 10**9


@dataclass(frozen=True)
class Credentials:
    ca: Path
    certificate: Path
    key: Path


@dataclass(frozen=True)
class Volume:
    root: Path
    name: str
    # The host of each member that there can be, by name.
    hosts: Mapping[str, str]
    # Where etcd listens.
    address: str
    credentials: Credentials
    # Further keys of etcd's configuration.
    settings: Mapping[str, Any]

    @property
    def has_data(self) -> bool:
        """Whether etcd would start from what is here. It judges by its write-ahead log."""
        return any((self._data / "member" / "wal").glob("*.wal"))

    def peer_url(self, name: str) -> str:
        return f"https://{self.hosts[name]}:{PEER_PORT}"

    def clear(self) -> None:
        """Deletes what a start or a restore left that did not end."""
        for folder in (self._data, self._scratch):
            if folder.exists():
                shutil.rmtree(folder)

    def configure(self, peer_urls: Mapping[str, str], *, is_new_cluster: bool = False) -> None:
        """Writes etcd's configuration. Once it has data, etcd heeds neither argument.

        The file is among the data, so that it is lost with them. etcd's container restarts without this
        program, and must not then find leave to start a new cluster.
        """
        tls = {
            "cert-file": str(self.credentials.certificate),
            "key-file": str(self.credentials.key),
            "trusted-ca-file": str(self.credentials.ca),
            "client-cert-auth": True,
        }
        # A peer is known by the members' certificate, which no client has. DNS is too slow to follow its pod.
        peers = {"allowed-hostname": [self.hosts[self.name]], "skip-client-san-verification": True}
        configuration = {
            **self.settings,
            "name": self.name,
            "data-dir": str(self._data),
            "listen-client-urls": f"https://{self.address}:{CLIENT_PORT}",
            "listen-peer-urls": f"https://{self.address}:{PEER_PORT}",
            "listen-metrics-urls": f"http://{self.address}:{HEALTH_PORT}",
            "advertise-client-urls": f"https://{self.hosts[self.name]}:{CLIENT_PORT}",
            "initial-advertise-peer-urls": self.peer_url(self.name),
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peer_urls.items()),
            "initial-cluster-state": "new" if is_new_cluster else "existing",
            "enable-grpc-gateway": True,
            "client-transport-security": tls,
            "peer-transport-security": tls | peers,
        }
        for folder in (self._data, self._data / "member"):
            folder.mkdir(0o700, exist_ok=True)
        (self._data / "member" / "config.json").write_text(json.dumps(configuration, indent=2))

    def keep(self) -> None:
        """Configures etcd to start from the data that are here."""
        self.configure({self.name: self.peer_url(self.name)})

    def restore(self, snapshot: Iterable[bytes]) -> None:
        """Makes this the one member of a cluster with the snapshot's data. They appear whole or never."""
        self.clear()
        self._scratch.mkdir(0o700)
        received, restored = self._scratch / "snapshot", self._scratch / "data"
        try:
            with received.open("wb") as file:
                file.writelines(snapshot)
            revision = json.loads(_etcdutl("status", received, "--write-out=json"))["revision"]
            _etcdutl(
                "restore",
                received,
                f"--data-dir={restored}",
                f"--name={self.name}",
                f"--initial-advertise-peer-urls={self.peer_url(self.name)}",
                f"--initial-cluster={self.name}={self.peer_url(self.name)}",
                # With another cluster id, it shuts out any member of the former cluster that still runs.
                f"--initial-cluster-token={uuid.uuid4().hex}",
                f"--bump-revision={max(_LEAST_BUMP, int(time.time() * _REVISIONS_PER_SECOND) - revision)}",
                "--mark-compacted",
            )
            _sync(*restored.rglob("*"), restored)
            restored.rename(self._data)
            _sync(self.root)
        finally:
            shutil.rmtree(self._scratch)
        self.keep()

    @property
    def _data(self) -> Path:
        return self.root / "data"

    @property
    def _scratch(self) -> Path:
        return self.root / "restore"


def _etcdutl(verb: str, snapshot: Path, *flags: str) -> str:
    result = subprocess.run(["etcdutl", "snapshot", verb, snapshot, *flags], capture_output=True, text=True)
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [f"exit code {result.returncode}"]
        cause = next((each for each in lines if each.startswith(("Error", "panic"))), lines[-1])
        raise EtcdError(f"etcdutl snapshot {verb} failed: {cause}")
    return result.stdout


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
