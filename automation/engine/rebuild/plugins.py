"""Stands between Pulumi and its plugins, so that a run of the program can change nothing.

Each plugin is started here, and gets only requests that read. No create, update or delete is passed on.
"""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import grpc
from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct
from pulumi import automation
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as messages

from tenantry.automation.engine.workspace import environment_of
from tenantry.fleet.errors import TenantryError

# Properties as the protocol has them: a secret is a mapping with Pulumi's signature.
Wire = dict[str, Any]

_PASSED_ON = ("GetPluginInfo", "GetSchema", "CheckConfig", "DiffConfig", "Configure", "Cancel")
_OPTIONS = [("grpc.max_receive_message_length", 400 * 2**20), ("grpc.enable_http_proxy", 0)]


class Plugin:
    """One running plugin, with only those of its calls that write nothing."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel
        self._stub = provider_pb2_grpc.ResourceProviderStub(channel)

    def check(self, urn: str, inputs: Wire) -> Wire:
        """Returns the inputs with the plugin's defaults."""
        reply = self._stub.Check(messages.CheckRequest(urn=urn, olds=Struct(), news=_struct(inputs)))
        if reply.failures:
            raise TenantryError("; ".join(f"{each.property}: {each.reason}" for each in reply.failures))
        return _wire(reply.inputs)

    def predict(self, urn: str, inputs: Wire) -> Wire:
        """Returns the outputs that a preview expects of a create."""
        request = messages.CreateRequest(urn=urn, properties=_struct(inputs), preview=True)
        return _wire(self._stub.Create(request).properties)

    def read(self, urn: str, identifier: str, inputs: Wire, outputs: Wire) -> Wire | None:
        """Returns the live outputs, as a refresh would, or None if the resource does not exist."""
        reply = self._stub.Read(
            messages.ReadRequest(urn=urn, id=identifier, inputs=_struct(inputs), properties=_struct(outputs))
        )
        return _wire(reply.properties) if reply.id else None

    def pass_on(self, method: str, request: bytes) -> bytes:
        return bytes(self._channel.unary_unary(method)(request))


class Responder(Protocol):
    """Answers the two requests that Pulumi makes for each resource of an empty stack."""

    def check(self, plugin: Plugin, urn: str, inputs: Wire) -> Wire: ...
    def create(self, plugin: Plugin, urn: str, inputs: Wire) -> tuple[str, Wire]: ...


@contextmanager
def read_only_plugins(project: automation.LocalWorkspace, responder: Responder) -> Iterator[None]:
    """Attaches the workspace's Pulumi to a stand-in for each plugin that it has."""
    environment, ports = {**os.environ, **environment_of(project)}, []
    home = Path(str(project.pulumi_home))
    with ExitStack() as cleanup:
        for program in home.glob("plugins/resource-*/pulumi-resource-*"):
            server = grpc.server(ThreadPoolExecutor(16), options=_OPTIONS)
            server.add_generic_rpc_handlers(
                [_StandIn(program, project.work_dir, environment, responder, cleanup)]
            )
            port = server.add_insecure_port("127.0.0.1:0")
            ports.append(f"{program.name.removeprefix('pulumi-resource-')}:{port}")
            server.start()
            cleanup.callback(server.stop, 0)
        project.env_vars = {**project.env_vars, "PULUMI_DEBUG_PROVIDERS": ",".join(ports)}
        # Should Pulumi ever pass a stand-in by, it finds no plugin to start in its place.
        (home / "plugins").rename(home / "withheld")
        yield


class _StandIn(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Serves one package. Pulumi opens a connection for each of its providers, and each gets a process."""

    def __init__(
        self,
        program: Path,
        folder: str,
        environment: Mapping[str, str],
        responder: Responder,
        cleanup: ExitStack,
    ) -> None:
        self._program, self._folder, self._environment = program.resolve(), folder, environment
        self._responder, self._cleanup = responder, cleanup
        self._plugins: dict[str, Plugin] = {}

    def service(self, call: Any) -> Any:
        """Returns the handler of a call. None tells Pulumi that there is no such method."""

        def pass_on(request: bytes, peer: str) -> bytes:
            return self._plugins[peer].pass_on(call.method, request)

        own = {"Attach": self._attach, "Check": self._check, "Create": self._create}
        handler = {**dict.fromkeys(_PASSED_ON, pass_on), **own}.get(call.method.rpartition("/")[2])
        return grpc.unary_unary_rpc_method_handler(_reporting_errors(handler)) if handler else None

    def _attach(self, request: bytes, peer: str) -> bytes:
        process = subprocess.Popen(
            [self._program, plugin_pb2.PluginAttach.FromString(request).address],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        port = process.stdout.readline().strip() if process.stdout else ""
        if not port.isdigit():
            raise TenantryError(f"The plugin {self._program} did not start.")
        channel = self._cleanup.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}", _OPTIONS))
        self._plugins[peer] = Plugin(channel)
        return b""

    def _check(self, request: bytes, peer: str) -> bytes:
        asked = messages.CheckRequest.FromString(request)
        inputs = self._responder.check(self._plugins[peer], asked.urn, _wire(asked.news))
        return bytes(messages.CheckResponse(inputs=_struct(inputs)).SerializeToString())

    def _create(self, request: bytes, peer: str) -> bytes:
        asked = messages.CreateRequest.FromString(request)
        identifier, outputs = self._responder.create(self._plugins[peer], asked.urn, _wire(asked.properties))
        return bytes(messages.CreateResponse(id=identifier, properties=_struct(outputs)).SerializeToString())


def _reporting_errors(handler: Callable[[bytes, str], bytes]) -> Callable[[bytes, Any], bytes | None]:
    def handle(request: bytes, context: Any) -> bytes | None:
        try:
            return handler(request, context.peer())
        except TenantryError as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        return None

    return handle


def _wire(struct: Struct) -> Wire:
    return json_format.MessageToDict(struct)


def _struct(properties: Wire) -> Struct:
    return json_format.ParseDict(properties, Struct())
