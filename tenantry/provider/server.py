"""Pulumi's provider protocol, over the resources.

The SDK's experimental server would do, but it puts a traceback in every error that a user sees.
"""

import functools
import os
import signal
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as messages
from pydantic import SecretStr

from tenantry.clients import waiting
from tenantry.fleet.encoded_secrets import without_values
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider import wire
from tenantry.provider.registry import resource_class, type_of
from tenantry.provider.resource import FORMAT, Resource
from tenantry.toolchain.pins import OWN_PLUGIN

_MAX_MESSAGE_BYTES = 400 * 2**20

Handler = Callable[[Any, Any, Any], Any]


def _reporting_errors(handler: Callable[[Any, Any], Any]) -> Handler:
    @functools.wraps(handler)
    def handle(self: Any, request: Any, context: Any) -> Any:
        try:
            return handler(self, request)
        except TenantryError as error:
            context.abort(grpc.StatusCode.UNKNOWN, _concealer(request)(str(error)))

    return handle


def _concealer(request: Any) -> Callable[[str], str]:
    """Returns a function that takes a resource's `secret_values` out of a text. A node may quote one."""
    values: list[str] = []
    for part in ("properties", "olds", "news"):
        if (struct := getattr(request, part, None)) and "secret_values" in struct:
            given = wire.decoded(json_format.MessageToDict(struct.fields["secret_values"]))
            values += [each.get_secret_value() for each in given.values() if isinstance(each, SecretStr)]
    return functools.partial(without_values, values)


def _stored(urn: str, struct: Any) -> Resource:
    properties = wire.decode(struct)
    if properties.get("format", FORMAT) > FORMAT:
        raise TenantryError("This stack was last changed by a newer Tenantry. Upgrade this one.")
    return resource_class(type_of(urn)).model_validate(properties)


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=OWN_PLUGIN)

    def Configure(self, request: Any, context: Any) -> Any:
        return messages.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> Any:
        """Ends every wait, but gives a node that is out of service some time to come back."""
        waiting.cancelled.set()
        limit = threading.Timer(waiting.FINISH_SECONDS, waiting.abort)
        limit.daemon = True
        limit.start()
        return Empty()

    @_reporting_errors
    def Check(self, request: Any) -> Any:
        if not request.olds.fields:
            resource_class(type_of(request.urn)).check_new(wire.decode(request.news))
        return messages.CheckResponse(inputs=request.news)

    @_reporting_errors
    def Diff(self, request: Any) -> Any:
        before, inputs = _stored(request.urn, request.olds), wire.decode(request.news)
        before.check_change(inputs)
        # It lacks the properties that are stored only when they are used.
        stored = before.model_dump()
        changed = [
            name
            for name, value in inputs.items()
            if name not in before.advisory and value != stored.get(name)
        ]
        changed += before.outdated(inputs)
        return messages.DiffResponse(
            changes=messages.DiffResponse.DIFF_SOME if changed else messages.DiffResponse.DIFF_NONE,
            diffs=changed,
            replaces=[name for name in changed if name in before.replaced_by],
        )

    @_reporting_errors
    def Create(self, request: Any) -> Any:
        if request.preview:
            model, inputs = resource_class(type_of(request.urn)), wire.decode(request.properties)
            self._announce(request.urn, model.forecast_new(inputs))
            outputs = model.previewed(inputs, None)
            # Decoding drops the mark of a secret that is not a known text.
            return messages.CreateResponse(
                properties=request.properties if outputs is inputs else wire.encode(outputs)
            )
        made = _stored(request.urn, request.properties).create(self._progress(request))
        return messages.CreateResponse(id=made.identifier, properties=wire.encode(made.model_dump()))

    @_reporting_errors
    def Read(self, request: Any) -> Any:
        live = _stored(request.urn, request.properties).read()
        if live is None:
            return messages.ReadResponse()
        return messages.ReadResponse(
            id=request.id, properties=wire.encode(live.model_dump()), inputs=request.inputs
        )

    @_reporting_errors
    def Update(self, request: Any) -> Any:
        before = _stored(request.urn, request.olds)
        wanted = {**before.model_dump(include=set(before.steady)), **wire.decode(request.news)}
        if request.preview:
            self._announce(request.urn, before.forecast(wanted))
            wanted = before.previewed(wanted, before)
        else:
            wanted = before.model_validate(wanted).update(before, self._progress(request)).model_dump()
        return messages.UpdateResponse(properties=wire.encode(wanted))

    @_reporting_errors
    def Delete(self, request: Any) -> Any:
        _stored(request.urn, request.properties).delete(self._progress(request))
        return Empty()

    def _announce(self, urn: str, effects: Iterable[Effect]) -> None:
        for effect in effects:
            self._engine.Log(engine_pb2.LogRequest(severity=engine_pb2.INFO, message=f"{effect}\n", urn=urn))

    def _progress(self, request: Any) -> waiting.Progress:
        urn, conceal = request.urn, _concealer(request)

        def report(message: str) -> None:
            warning = message.startswith(waiting.WARNING)
            severity = engine_pb2.WARNING if warning else engine_pb2.INFO
            text = conceal(message.removeprefix(waiting.WARNING))
            self._engine.Log(
                engine_pb2.LogRequest(severity=severity, message=text, urn=urn, ephemeral=not warning)
            )

        return report


def start(engine_address: str) -> grpc.Server:
    """Starts to serve, and tells the engine the port."""
    # The engine passes Ctrl-C on as a call to Cancel.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(waiting.ABORT_SIGNAL, lambda *_: waiting.abort())
    options = [("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES), ("grpc.enable_http_proxy", 0)]
    server = grpc.server(ThreadPoolExecutor(64), options=options)
    provider = Provider(engine_pb2_grpc.EngineStub(grpc.insecure_channel(engine_address, options)))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    return server


def serve(engine_address: str) -> None:
    """Serves for as long as the engine lives, whose child this process is."""
    engine, server = os.getppid(), start(engine_address)
    while os.getppid() == engine:
        server.wait_for_termination(0.5)
    # The engine was killed. Work that went on would race with the next run.
    os._exit(1)
