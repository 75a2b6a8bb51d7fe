"""Routes the requests to a kubelet, and checks who makes them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from tenantry.sandbox import background, relay
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.kubernetes.api import execution, port_forward
from tenantry.sandbox.kubernetes.api.requests import RefusalError, Request
from tenantry.sandbox.kubernetes.client import Client, KubernetesError
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.supervision import Supervisor

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


async def listen(host: Host, client: Client) -> NoReturn:
    """Serves what the cluster's pods get at the node's port 10250. As on Talos, it signs for itself."""
    tls = server_context(KeyPair.new_authority(host.name).issue(host.name), client.login.authority)
    handle = partial(answer, hosts=[host], authorize=partial(_authorize, client, host.name))
    kubelets = host.pod_network.kubelets
    with closing(await asyncio.start_server(relay.accepting(handle), "127.0.0.1", 0, ssl=tls)) as server:
        kubelets[host.node_ip] = server.sockets[0].getsockname()[1]
        try:
            await background.forever()
        finally:
            kubelets.pop(host.node_ip, None)


async def answer(
    connection: relay.Connection,
    hosts: Sequence[Host],
    authorize: Callable[[Request], Awaitable[None]] | None = None,
) -> None:
    with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        request = await Request.read(connection)
        try:
            if authorize:
                await authorize(request)
            await _route(request, hosts)
        except RefusalError as error:
            request.begin_reply(error.status)
            await request.send(str(error).encode())


async def _authorize(client: Client, node: str, request: Request) -> None:
    subject = [pair for part in request.connection[1].get_extra_info("peercert")["subject"] for pair in part]
    user, verb = dict(subject).get("commonName", ""), "get" if request.method == "GET" else "create"
    spec = {
        "user": user,
        "groups": [value for key, value in subject if key == "organizationName"],
        "resourceAttributes": {"verb": verb, "resource": "nodes", "subresource": "proxy", "name": node},
    }
    try:
        review = await client.request("POST", _REVIEWS, {"spec": spec})
    except KubernetesError as error:
        raise RefusalError(HTTPStatus.INTERNAL_SERVER_ERROR, f"Authorization error: {error}") from None
    if not review["status"]["allowed"]:
        message = f"Forbidden (user={user}, verb={verb}, resource=nodes, subresource(s)=[proxy])"
        raise RefusalError(HTTPStatus.FORBIDDEN, message)


async def _route(request: Request, hosts: Sequence[Host]) -> None:
    action, key, name = request.url.parts[1:2], "/".join(request.url.parts[2:4]), request.url.name
    if action not in (("containerLogs",), ("exec",), ("portForward",)):
        raise RefusalError(HTTPStatus.NOT_FOUND, "not simulated")
    if (pod := next((each.pods[key] for each in hosts if key in each.pods), None)) is None:
        raise RefusalError(HTTPStatus.NOT_FOUND, "pod does not exist")
    if action == ("portForward",):
        await port_forward.serve(request, pod.shared.interface)
    elif (container := pod.containers.get(name)) and action == ("containerLogs",):
        await _send_log(request, container)
    elif container and container.is_running:
        await execution.serve(request, container)
    else:
        raise RefusalError(HTTPStatus.INTERNAL_SERVER_ERROR, f'container not found ("{name}")')


async def _send_log(request: Request, container: Supervisor) -> None:
    follows, reader = request.url.query.get("follow") == "true", request.connection[0]
    request.begin_reply(HTTPStatus.OK, "Transfer-Encoding: chunked", "Connection: close")
    async for text in container.log.follow(
        request.url.query, lambda: follows and container.is_running and not reader.at_eof()
    ):
        if data := text.encode(errors="replace"):
            await request.send(b"%x\r\n%s\r\n" % (len(data), data))
    await request.send(b"0\r\n\r\n")
