"""The Talos API on port 50000, in maintenance mode and after it."""

import asyncio
import difflib
import inspect
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from tenantry.sandbox import background
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.kubernetes.client import now
from tenantry.sandbox.talos import peers, resources, services, trustd
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.etcd import Etcd, EtcdError
from tenantry.sandbox.talos.machine import Machine
from tenantry.sandbox.talos.trust import ApiTrust, accepted
from tenantry.sandbox.talos.wire import MESSAGES, METHODS

_REBOOT, _AUTO, _NO_REBOOT, _STAGED = range(4)
_SYSTEM_IMAGES, _CRI_IMAGES = 1, 2
_PORT = 50000
_CHUNK_BYTES = 2**16
_RENEWAL_SECONDS = 0.1
# The registries have any image with a tag, but no release of Kubernetes with a patch number over 29.
_PUBLISHED = re.compile(r"[^:\s]\S*:(?!v1\.\d+\.([3-9]\d|\d{3,})$)[\w.-]+")

Reply = dict[str, Any]
# Takes the partitions to wipe, and whether to come back up.
Restart = Callable[[set[str], bool], None]


def _no_connection(cause: str) -> GRPCError:
    return GRPCError(Status.UNAVAILABLE, f'connection error: desc = "{cause}"')


def _as_metadata(error: GRPCError) -> Reply:
    code = error.status.name.title().replace("_", "")
    status = {"code": error.status.value, "message": error.message}
    return {"error": f"rpc error: code = {code} desc = {error.message}", "status": status}


class _Api:
    def __init__(self, machine: Machine, restart: Restart) -> None:
        self._machine = machine
        self._restart = restart

    def __mapping__(self) -> dict[str, Handler]:
        def handler(method: str) -> Handler:
            reply = MESSAGES.get(f"{method}Reply")
            cardinality = Cardinality.UNARY_UNARY if reply else Cardinality.UNARY_STREAM
            cardinality = Cardinality.STREAM_UNARY if method == "EtcdRecover" else cardinality
            request = MESSAGES[f"{method}Request"]
            return Handler(partial(self._handle, method), cardinality, request, reply or MESSAGES["Data"])

        listing = Handler(self._list, Cardinality.UNARY_STREAM, MESSAGES["ListRequest"], MESSAGES["Listed"])
        return {
            "/cosi.resource.State/List": listing,
            **{f"/machine.MachineService/{method}": handler(method) for method in METHODS},
        }

    async def _serve(self, own: KeyPair, clients_from: str | None) -> NoReturn:
        context = server_context(own, clients_from)
        context.set_alpn_protocols(["h2"])
        server = Server([self])
        await server.start(self._machine.address, _PORT, ssl=context)
        try:
            await background.forever()
        finally:
            server.close()

    def _authorize(self, stream: Stream[Any, Any]) -> None:
        pass

    def _api_at(self, address: str) -> "_Api":
        """Returns the API that is to answer a call for this node."""
        return self

    def _reports_errors_in_replies(self, stream: Stream[Any, Any]) -> bool:
        return False

    def _nodes(self, stream: Stream[Any, Any]) -> list[str]:
        named = [str(value) for key, value in (stream.metadata or {}).items() if key in ("node", "nodes")]
        return named or [""]

    async def _list(self, stream: Stream[Any, Any]) -> None:
        request = await stream.recv_message()
        self._check_caller(stream)
        for machine in (self._api_at(address)._machine for address in self._nodes(stream)):
            for resource in (
                resources.listed(machine, request.type) if request and machine.is_configured else ()
            ):
                await stream.send_message(resource)

    def _check_caller(self, stream: Stream[Any, Any]) -> None:
        caller = (stream.peer.addr() or ("",))[0]
        if not self._machine.hardware.connects(caller, self._machine.address, "tcp", _PORT):
            raise GRPCError(Status.UNAVAILABLE, f"dial tcp {self._machine.address}:{_PORT}: i/o timeout")
        self._authorize(stream)

    async def _handle(self, method: str, stream: Stream[Any, Any]) -> None:
        request = [each async for each in stream] if method == "EtcdRecover" else await stream.recv_message()
        self._check_caller(stream)
        items: list[Reply] = []
        for address in self._nodes(stream):
            try:
                answer = await self._api_at(address)._answer(method, request)
                items.append({"metadata": {"hostname": address}, **answer})
            except GRPCError as error:
                if not self._reports_errors_in_replies(stream):
                    raise
                items.append({"metadata": {"hostname": address, **_as_metadata(error)}})
        if reply := MESSAGES.get(f"{method}Reply"):
            await stream.send_message(reply(messages=items))
            return
        for item in items:
            if "error" in item["metadata"]:
                await stream.send_message(MESSAGES["Data"](**item))
            for first in range(0, len(item.get("bytes", b"")), _CHUNK_BYTES):
                await stream.send_message(
                    MESSAGES["Data"](**item | {"bytes": item["bytes"][first : first + _CHUNK_BYTES]})
                )

    async def _answer(self, method: str, request: Any) -> Reply:
        serve = getattr(self, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", method).lower(), None)
        if serve is None:
            raise GRPCError(Status.UNIMPLEMENTED, "API is not implemented in maintenance mode")
        try:
            result = serve(request)
            return (await result if inspect.isawaitable(result) else result) or {}
        except EtcdError as error:
            raise GRPCError(
                Status.NOT_FOUND if "not found" in str(error) else Status.UNKNOWN, str(error)
            ) from None

    async def _valid_config(self, request: Any) -> MachineConfig:
        config = MachineConfig(request.data.decode(errors="replace"))
        if validation_error := await config.validation_error(self._machine.talos, self._machine.platform):
            raise GRPCError(Status.INVALID_ARGUMENT, f"configuration validation failed: {validation_error}")
        return config


class Maintenance(_Api):
    async def run(self) -> NoReturn:
        hardware = self._machine.hardware
        address = hardware.private_address() if hardware.is_behind_nat else hardware.address
        await self._serve(KeyPair.new_authority("maintenance").issue("maintenance", hosts=[address]), None)

    async def apply_configuration(self, request: Any) -> Reply:
        if request.mode in (_NO_REBOOT, _STAGED):
            raise GRPCError(Status.UNIMPLEMENTED, "this mode is not supported in maintenance mode")
        config = await self._valid_config(request)
        if request.dry_run:
            return {"mode_details": "Dry run summary:\nNode is running in maintenance mode."}
        # A machine that did not boot from a disk image installs itself first, which fails without the disk.
        if self._machine.platform == "metal" and config.at("machine.install.disk") != "/dev/sda":
            return {}
        with suppress(LookupError):
            if self._machine.platform == "metal" and not self._machine.is_installed:
                self._machine.install(config.at("machine.install.image"), config)
            self._machine.store(config)
            self._restart(set(), True)
        return {}


class Configured(_Api):
    def __init__(self, machine: Machine, restart: Restart, etcd: Etcd | None) -> None:
        super().__init__(machine, restart)
        self._own_etcd = etcd

    async def run(self) -> NoReturn:
        """Serves with the certificate that it has until it has got the next, some time after a new config."""
        machine = self._machine

        def inputs() -> object:
            return [machine.config.at(f"machine.{key}") for key in ("certSANs", "ca", "acceptedCAs")]

        made_from, certificates = inputs(), await self._certificates()
        machine.network.apis[machine.address] = self
        try:
            while True:
                async with background.running(self._serve(*certificates)):
                    await machine.change_of(inputs, made_from)
                    await asyncio.sleep(_RENEWAL_SECONDS)
                    made_from, certificates = inputs(), await self._certificates()
        finally:
            machine.network.apis.pop(machine.address, None)

    async def _certificates(self) -> tuple[KeyPair, str]:
        """Returns its own certificate, and the CAs that it accepts. A worker gets both from trustd."""
        machine = self._machine
        while True:
            names = [*machine.addresses, machine.hostname, *machine.config.at("machine.certSANs", ())]
            if signer := self._simulated_signer():
                own = signer.pair("machine.ca").issue(machine.hostname, hosts=names)
                issuer, clients = signer.pem("machine.ca.crt"), accepted(signer, "machine")
            elif signed := await trustd.ask(machine, names):
                (own, clients), issuer = signed, machine.config.pem("machine.ca.crt")
            else:
                await asyncio.sleep(0.3)
                continue
            machine.api_trust = ApiTrust(own.certificate, issuer, clients)
            return own, clients

    def _simulated_signer(self) -> MachineConfig | None:
        """Finds a control-plane node, at the endpoint or behind it, whose CA the machine accepts."""
        machine = self._machine
        if machine.config.is_control_plane:
            return machine.config
        holder = machine.network.trustd.get((machine.config.endpoint, machine.config.at("machine.token")))
        configs = (each.config for each in ([holder] if holder else peers.signers_for(machine)))
        trusted = accepted(machine.config, "machine")
        return next((each for each in configs if each.pem("machine.ca.crt") in trusted), None)

    def _authorize(self, stream: Stream[Any, Any]) -> None:
        subject = [pair for part in (stream.peer.cert() or {})["subject"] for pair in part]
        if ("organizationName", "os:admin") not in subject:
            raise GRPCError(Status.PERMISSION_DENIED, "not authorized")

    def _reports_errors_in_replies(self, stream: Stream[Any, Any]) -> bool:
        """A control-plane node passes on each call that lists `nodes`, even one that is for itself."""
        return self._machine.config.is_control_plane and "nodes" in (stream.metadata or {})

    def _api_at(self, address: str) -> _Api:
        """Only a control-plane node forwards, and only to a node of its cluster that it reaches.

        It logs in there with a certificate of its own, so each must accept the other's CA.
        """
        machine = self._machine
        if address in ("", *machine.addresses):
            return self
        if not machine.config.is_control_plane:
            if address == machine.hostname:
                return self
            raise GRPCError(Status.PERMISSION_DENIED, "no request forwarding")
        peer = peers.at(machine, address, _PORT)
        api: Configured | None = machine.network.apis.get(peer.address) if peer else None
        if api is None:
            cause = "connect: connection refused" if peer else "i/o timeout"
            raise _no_connection(f"transport: Error while dialing: dial tcp {address}:{_PORT}: {cause}")
        if api._machine.api_trust.issuer not in machine.api_trust.accepted:
            cause = "tls: failed to verify certificate: x509: certificate signed by unknown authority"
            raise _no_connection(f"transport: authentication handshake failed: {cause}")
        if machine.api_trust.issuer not in api._machine.api_trust.accepted:
            raise _no_connection(
                "error reading server preface: remote error: tls: unknown certificate authority"
            )
        return api

    @property
    def _etcd(self) -> Etcd:
        if self._own_etcd is None:
            raise GRPCError(Status.UNIMPLEMENTED, "this is only available on control plane nodes")
        return self._own_etcd

    def version(self, _: Any) -> Reply:
        machine = self._machine
        platform = {"name": machine.platform, "mode": "metal" if machine.platform == "metal" else "cloud"}
        return {"version": {"tag": machine.talos, "os": "linux", "arch": "amd64"}, "platform": platform}

    def read(self, request: Any) -> Reply:
        files = {
            "/proc/sys/kernel/random/boot_id": self._machine.boot_id,
            "/proc/sys/kernel/hostname": self._machine.hostname,
        }
        if request.path not in files:
            raise GRPCError(Status.UNKNOWN, f"stat {request.path}: no such file or directory")
        return {"bytes": f"{files[request.path]}\n".encode()}

    async def apply_configuration(self, request: Any) -> Reply:
        machine, config, mode = self._machine, await self._valid_config(request), request.mode
        if mode == _AUTO:
            mode = _REBOOT if machine.config.needs_reboot_for(config) else _NO_REBOOT
        elif mode not in (_REBOOT, _STAGED) and machine.config.needs_reboot_for(config):
            raise GRPCError(Status.INVALID_ARGUMENT, "this config change can't be applied in immediate mode")
        details = f"Applied configuration {'with' if mode == _REBOOT else 'without'} a reboot"
        if request.dry_run:
            lines = difflib.unified_diff(
                machine.config.text.splitlines(), config.text.splitlines(), lineterm=""
            )
            diff = "No changes." if machine.config.documents == config.documents else "\n".join(lines)
            return {
                "mode": mode,
                "mode_details": f"Dry run summary:\n{details} (skipped in dry-run).\nConfig diff:\n\n{diff}",
            }
        machine.store(config)
        if mode == _REBOOT:
            self._restart(set(), True)
        elif mode != _STAGED:
            machine.apply(config)
        return {"mode": mode, "mode_details": details}

    async def bootstrap(self, request: Any) -> None:
        if self._own_etcd is None:
            raise GRPCError(
                Status.FAILED_PRECONDITION, "bootstrap can only be performed on a control plane node"
            )
        if self._etcd.has_data:
            raise GRPCError(Status.ALREADY_EXISTS, "etcd data directory is not empty")
        if request.recover_etcd:
            await self._etcd.recover()
        else:
            self._etcd.bootstrap()

    async def etcd_snapshot(self, _: Any) -> Reply:
        return {"bytes": await self._etcd.snapshot()}

    def etcd_recover(self, chunks: Any) -> None:
        self._etcd.uploaded = b"".join(each.bytes for each in chunks)

    async def upgrade(self, request: Any) -> Reply:
        if self._own_etcd and not request.force:
            await self._etcd.require_fit_for_upgrade()
        try:
            self._machine.upgrade(request.image)
        except LookupError as error:
            raise GRPCError(Status.UNKNOWN, f"error validating installer image: {error}") from None
        self._restart(set(), True)
        return {"ack": "Upgrade request received"}

    def logs(self, request: Any) -> Reply:
        """Returns the log of one of the control plane's servers, in containerd's format."""
        machine, server = self._machine, request.id.rpartition(":")[2]
        known = {f"kube-system/{name}-{machine.hostname}:{name}" for name in resources.static_pods(machine)}
        if request.namespace != "k8s.io" or request.id not in known:
            raise GRPCError(Status.UNKNOWN, f"container {request.id!r} not found")
        log = machine.logs / f"{server}.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        tail = lines if request.tail_lines < 0 else deque(lines, request.tail_lines)
        return {"bytes": "".join(f"{now()} stderr F {line}\n" for line in tail).encode()}

    def image_pull(self, request: Any) -> None:
        if request.namespace not in (_SYSTEM_IMAGES, _CRI_IMAGES):
            raise GRPCError(Status.INVALID_ARGUMENT, "invalid namespace NS_UNKNOWN")
        if not self._machine.reaches_a_registry:
            raise GRPCError(Status.UNKNOWN, f"failed to pull image {request.reference!r}: i/o timeout")
        if not _PUBLISHED.fullmatch(request.reference):
            raise GRPCError(Status.NOT_FOUND, f"error pulling image: {request.reference}: not found")

    def service_restart(self, request: Any) -> Reply:
        if request.id != "kubelet":
            raise GRPCError(
                Status.UNKNOWN, f"service {request.id!r} doesn't support restart operation via API"
            )
        self._machine.kubelet_restarts += 1
        self._machine.apply(self._machine.config)
        return {"resp": 'Service "kubelet" restarted'}

    async def service_list(self, _: Any) -> Reply:
        return {
            "services": [
                {
                    "id": name,
                    "state": each.state,
                    "events": {"events": [{"state": each.state, "msg": each.last_event}]},
                    "health": {"unknown": each.state != "Running", "healthy": each.is_up},
                }
                for name, each in (await services.of(self._machine, self._own_etcd)).items()
            ]
        }

    async def etcd_member_list(self, _: Any) -> Reply:
        return {
            "members": [
                {
                    "id": int(member["ID"]),
                    "hostname": member.get("name", ""),
                    "peer_urls": self._etcd.as_advertised(member["peerURLs"]),
                    "client_urls": self._etcd.as_advertised(member.get("clientURLs", [])),
                    "is_learner": member.get("isLearner", False),
                }
                for member in await self._etcd.members()
            ]
        }

    async def etcd_remove_member_by_id(self, request: Any) -> None:
        await self._etcd.remove(request.member_id)

    async def etcd_forfeit_leadership(self, _: Any) -> None:
        await self._etcd.forfeit_leadership()

    async def etcd_leave_cluster(self, _: Any) -> None:
        await self._etcd.leave()

    def reboot(self, _: Any) -> None:
        self._restart(set(), True)

    async def reset(self, request: Any) -> None:
        if request.graceful and self._own_etcd:
            await self._etcd.leave()
        self._restart({each.label for each in request.partitions} or {"STATE", "EPHEMERAL"}, request.reboot)
