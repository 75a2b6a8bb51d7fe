"""A control-plane node's etcd. It is a real member, so a wrong order really loses quorum."""

import asyncio
import base64
import json
import shutil
import time
from typing import Any, NoReturn

import aiohttp
from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.certificates import client_context
from tenantry.sandbox.talos import peers
from tenantry.sandbox.talos.machine import Machine

_JOIN_SECONDS = 30 * 60
_PEER_PORT = 2380


class EtcdError(Exception):
    pass


class Etcd:
    def __init__(self, machine: Machine) -> None:
        self.state = "Preparing"
        self.uploaded = b""
        self._machine = machine
        self._data = machine.ephemeral / "etcd"
        self._peer_url = f"https://{machine.address}:{_PEER_PORT}"
        self._left = asyncio.Event()
        self._authority = machine.config.pair("cluster.etcd.ca")
        # On loopback, every connection comes from 127.0.0.1, and etcd checks that against the certificate.
        self._pair = self._authority.issue(machine.hostname, hosts=[machine.address, "127.0.0.1"])
        self._tls = client_context(self._authority.certificate, self._pair)

    @property
    def has_data(self) -> bool:
        return self._data.exists()

    def bootstrap(self) -> None:
        self._data.mkdir(parents=True)

    async def recover(self) -> None:
        """Restores the uploaded snapshot. The data appears at once, since etcd starts when there is any."""
        machine = self._machine
        machine.ephemeral.mkdir(parents=True, exist_ok=True)
        (file := machine.ephemeral / "etcd.snapshot").write_bytes(self.uploaded)
        shutil.rmtree(draft := machine.ephemeral / "recovering", ignore_errors=True)
        done, reason = await background.run_command(
            *(
                "etcdctl",
                "snapshot",
                "restore",
                str(file),
                f"--data-dir={draft}",
                f"--name={machine.hostname}",
            ),
            *(
                f"--initial-cluster={machine.hostname}={self._peer_url}",
                f"--initial-advertise-peer-urls={self._peer_url}",
            ),
        )
        if not done:
            raise EtcdError(reason)
        draft.rename(self._data)

    async def snapshot(self) -> bytes:
        lines = (await self._post("maintenance/snapshot", {}, None, 120)).splitlines()
        return b"".join(base64.b64decode(json.loads(line)["result"].get("blob", "")) for line in lines)

    async def require_fit_for_upgrade(self) -> None:
        members = await self.members()
        if len(members) == 2:
            raise EtcdError("etcd member count(2) is insufficient to maintain quorum if upgrade commences")
        for member in members:
            await self._call("kv/range", {"key": "aGVhbHRo"}, URL(member["peerURLs"][0]).host)

    async def run(self) -> NoReturn:
        machine = self._machine
        await background.until(lambda: machine.etcd_address)
        machine.network.advertised[machine.cluster][machine.address] = str(machine.etcd_address)
        flags = await self._prepare()
        self.state = "Running"
        machine.network.etcd_members[machine.cluster].add(machine.address)
        try:
            async with background.running(
                background.supervise([*self._command(), *flags], machine.logs / "etcd.log"),
                self._become_voter(),
            ):
                await self._left.wait()
        finally:
            machine.network.etcd_members[machine.cluster].discard(machine.address)
        shutil.rmtree(self._data, ignore_errors=True)
        self.state = "Finished"
        await background.forever()

    async def is_healthy(self) -> bool:
        try:
            return self.state == "Running" and "header" in await self._call("kv/range", {"key": "aGVhbHRo"})
        except EtcdError:
            return False

    async def members(self, address: str | None = None) -> list[dict[str, Any]]:
        return list((await self._call("cluster/member/list", {}, address))["members"])

    def as_advertised(self, urls: list[str]) -> list[str]:
        """Returns a member's URLs with the address that its config chose, which may not be bound."""
        advertised = self._machine.network.advertised[self._machine.cluster]
        return [str(url.with_host(advertised.get(str(url.host), str(url.host)))) for url in map(URL, urls)]

    async def remove(self, member: int) -> None:
        await self._call("cluster/member/remove", {"ID": str(member)})

    async def forfeit_leadership(self) -> None:
        status = await self._call("maintenance/status", {})
        own = status["header"]["member_id"]
        others = [
            each["ID"] for each in await self.members() if each["ID"] != own and not each.get("isLearner")
        ]
        if others and status.get("leader") == own:
            await self._call("maintenance/transfer-leadership", {"targetID": others[0]})

    async def leave(self) -> None:
        for member in await self.members():
            if self._peer_url in member["peerURLs"]:
                await self.remove(int(member["ID"]))
        self._left.set()

    async def _prepare(self) -> list[str]:
        """Waits until this node is bootstrapped or has joined a cluster, and returns etcd's flags for it."""
        hostname, gives_up = self._machine.hostname, time.monotonic() + _JOIN_SECONDS
        while not self.has_data:
            if time.monotonic() > gives_up:
                self.state = "Failed"
            elif members := await self._join():
                named = ",".join(f"{each.get('name', hostname)}={each['peerURLs'][0]}" for each in members)
                return ["--initial-cluster-state=existing", f"--initial-cluster={named}"]
            await asyncio.sleep(0.3)
        return [f"--initial-cluster={hostname}={self._peer_url}"]

    async def _join(self) -> list[dict[str, Any]] | None:
        for peer in self._peers():
            try:
                members = await self.members(peer)
                if not any(self._peer_url in each["peerURLs"] and "name" not in each for each in members):
                    request = {"peerURLs": [self._peer_url], "isLearner": True}
                    members = (await self._call("cluster/member/add", request, peer))["members"]
                return members
            except EtcdError:
                continue
        return None

    async def _become_voter(self) -> None:
        while True:
            try:
                own = [
                    m
                    for m in await self.members(next(iter(self._peers()), None))
                    if self._peer_url in m["peerURLs"]
                ]
                if not own or not own[0].get("isLearner"):
                    return
                await self._call(
                    "cluster/member/promote", {"ID": own[0]["ID"]}, next(iter(self._peers()), None)
                )
            except EtcdError:
                await asyncio.sleep(0.5)

    def _peers(self) -> list[str]:
        machine = self._machine
        advertised = machine.network.advertised[machine.cluster]
        return [
            address
            for address in sorted(machine.network.etcd_members[machine.cluster] - {machine.address})
            if not machine.is_in_a_cloud or peers.at(machine, advertised[address], _PEER_PORT)
        ]

    def _command(self) -> list[str]:
        machine, folder = self._machine, self._machine.ephemeral / "pki"
        authority, _ = self._authority.write(folder, "etcd-ca")
        certificate, key = self._pair.write(folder, "etcd")
        tls = {
            "cert-file": certificate,
            "key-file": key,
            "trusted-ca-file": authority,
            "client-cert-auth": "true",
        }
        flags = {
            "name": machine.hostname,
            "data-dir": self._data,
            "logger": "zap",
            "unsafe-no-fsync": "true",
            # A busy machine must not cause elections.
            "heartbeat-interval": 250,
            "election-timeout": 2500,
            **dict.fromkeys(
                ["listen-client-urls", "advertise-client-urls"], f"https://{machine.address}:2379"
            ),
            **dict.fromkeys(["listen-peer-urls", "initial-advertise-peer-urls"], self._peer_url),
            **{f"{side}{name}": value for side in ("", "peer-") for name, value in tls.items()},
        }
        return ["etcd", *(f"--{name}={value}" for name, value in flags.items())]

    async def _call(self, method: str, body: dict[str, Any], address: str | None = None) -> dict[str, Any]:
        return dict(json.loads(await self._post(method, body, address, 5)))

    async def _post(self, method: str, body: dict[str, Any], address: str | None, seconds: int) -> bytes:
        url = f"https://{address or self._machine.address}:2379/v3/{method}"
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=seconds)) as session,
                session.post(url, json=body, ssl=self._tls) as reply,
            ):
                answer = await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            raise EtcdError(str(error) or "context deadline exceeded") from None
        if not reply.ok:
            raise EtcdError(json.loads(answer).get("error") if answer.startswith(b"{") else reply.reason)
        return answer
