"""`kubectl exec`, with no input and no terminal. A container that is not real has only a few commands."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.api import spdy
from tenantry.sandbox.kubernetes.api.requests import RefusalError, Request
from tenantry.sandbox.kubernetes.api.websocket import PROTOCOL, Channels
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.kubernetes.supervision import Supervisor
from tenantry.sandbox.runtime.pods import hostname_of
from tenantry.sandbox.runtime.processes import StartError

# Takes the name of a stream, and what to write to it.
Write = Callable[[str, bytes], Awaitable[None]]

_CHANNELS = {"stdout": 1, "stderr": 2, "error": 3}


async def serve(request: Request, target: Supervisor) -> None:
    query = request.url.query
    if "1" in (query.get("input"), query.get("tty")):
        raise RefusalError(HTTPStatus.BAD_REQUEST, "the sandbox's exec has no stdin and no terminal")
    wanted = {
        "error",
        *(name for name, key in (("stdout", "output"), ("stderr", "error")) if query.get(key) == "1"),
    }
    run = partial(_run, target, query.getall("command", [""]))
    await (_over_websocket if request.is_websocket else _over_spdy)(request, wanted, run)


async def _over_websocket(
    request: Request, wanted: set[str], run: Callable[[Write], background.Work]
) -> None:
    async def write(name: str, data: bytes) -> None:
        if name in wanted:
            await channels.send(_CHANNELS[name], data)

    async def until_closed() -> None:
        async for _ in channels.messages():
            pass

    channels = Channels(request)
    await background.first_of(run(write), until_closed())
    await channels.close()


async def _over_spdy(request: Request, wanted: set[str], run: Callable[[Write], background.Work]) -> None:
    async def write(name: str, data: bytes) -> None:
        if name in wanted:
            await streams[name].send(data)

    async def run_and_close() -> None:
        with suppress(OSError):
            await run(write)
            for each in streams.values():
                await each.close()

    streams: dict[str, spdy.Stream] = {}
    tasks = []
    try:
        async for stream in spdy.accept(request, PROTOCOL):
            streams[stream.headers["streamtype"]] = stream
            if streams.keys() == wanted:
                tasks.append(background.start(run_and_close()))
    finally:
        await background.stop(*tasks)


async def _run(target: Supervisor, command: list[str], write: Write) -> None:
    async def copy(name: str, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(2**15):
            await write(name, data)

    try:
        if target.real:
            async with target.real.execute(command) as running:
                await asyncio.gather(copy("stdout", running.stdout), copy("stderr", running.stderr))
                status = _status_of(await running.exit_code())
        else:
            await write("stdout", _simulated(target.container, command).encode(errors="surrogateescape"))
            status = _status_of(0)
    except ExitError as error:
        await write("stderr", f"{error}\n".encode())
        status = _status_of(error.code)
    except StartError as error:
        status = {"status": "Failure", "reason": "InternalError", "message": str(error)}
    await write("error", json.dumps({"metadata": {}, **status}).encode())


def _simulated(container: Container, command: list[str]) -> str:
    match command:
        case ["echo", *words]:
            return f"{' '.join(words)}\n"
        case ["cat", *paths]:
            return "".join(map(container.read, paths))
        case ["env"]:
            return "".join(f"{name}={value}\n" for name, value in container.environment.items())
        case ["hostname"]:
            return f"{hostname_of(container.shared)}\n"
    raise StartError(f'exec: "{command[0]}": a simulated container has only echo, cat, env and hostname')


def _status_of(code: int) -> Json:
    if code == 0:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
