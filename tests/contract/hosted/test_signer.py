"""The real signer, asked by a simulated worker whose API the real talosctl then calls."""

import asyncio
import base64
import gc
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from grpclib.server import Handler

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.node import Stage
from tenantry.fleet.route import Route
from tenantry.hosted_programs.signer import ProbedServer, Signer
from tenantry.hosted_programs.signing import Authority
from tenantry.sandbox.certificates import KeyPair, server_context
from tests.support.site import eventually
from tests.support.talos_machines import powered, spare_address, when_it_answers

pytestmark = pytest.mark.engine


def command(folder, address, secrets, token):
    ca = secrets.authority("os")
    own = KeyPair.from_talos(ca._asdict()).issue("signer", hosts=[address])
    certificate, key = (base64.b64decode(each).decode() for each in ca)
    files = {"ca": certificate, "ca-key": key, "accepted-cas": certificate, "token": token}
    files |= {"certificate": own.certificate, "key": own.key}
    for name, content in files.items():
        (folder / name).write_text(content)
    program = Path(sys.executable).with_name("tenantry-hosted")
    return [
        program,
        "signer",
        f"--address={address}",
        "--port=50001",
        *(f"--{n}={folder / n}" for n in files),
    ]


@contextmanager
def serving(arguments, log):
    with log.open("w") as file, subprocess.Popen(arguments, stderr=file) as signer:
        try:
            eventually(lambda: "listening" in log.read_text())
            yield
        finally:
            signer.terminate()
    assert signer.returncode == 0


def test_a_worker_has_an_api_only_once_a_signer_takes_its_token(programs, server_thread, tmp_path):
    secrets, endpoint, log = new_secrets("v1.12"), spare_address(server_thread), tmp_path / "signer.log"
    token = yaml.safe_load(secrets.text)["trustdinfo"]["token"]
    config = Generator(secrets, "c", f"https://{endpoint}:6443", "v1.12", "1.34.3").machine_config(
        "worker", [], control_plane=False, platform="nocloud"
    )
    with powered(server_thread, tmp_path) as machine:
        worker = secrets.node("worker", Route(machine.simulated.address))
        when_it_answers(worker.stage)
        worker.configure_first(config)

        with serving(command(tmp_path, endpoint, secrets, "another.token"), log):
            eventually(lambda: "refused" in log.read_text())
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((machine.simulated.address, 50000))
        assert token[:6] not in log.read_text()

        with serving(command(tmp_path, endpoint, secrets, f"{token}\n"), log):
            when_it_answers(lambda: worker.stage() is Stage.CONFIGURED)
        assert "signed 'CN=cp'" in log.read_text()


def test_it_does_not_start_without_a_token(programs, tmp_path):
    done = subprocess.run(
        command(tmp_path, "127.0.0.1", new_secrets("v1.12"), "\n"), capture_output=True, text=True, timeout=60
    )

    assert (done.returncode, done.stderr) == (
        1,
        f"Error: {tmp_path}/token is empty, so anyone would get a certificate.\n",
    )


def test_a_probe_that_only_connects_leaves_nothing_in_memory():
    ca = KeyPair.new_authority("talos")
    signer = Signer(Authority.from_pem(ca.certificate.encode(), ca.key.encode()), b"", b"token")

    def handlers():
        gc.collect()
        return sum(type(each) is Handler for each in gc.get_objects())

    async def kept_after_probes():
        listener, before = socket.create_server(("127.0.0.1", 0)), handlers()
        async with ProbedServer(signer) as server:
            await server.start(sock=listener, ssl=server_context(ca))
            for _ in range(30):
                reader, writer = await asyncio.open_connection(*listener.getsockname())
                writer.write_eof()
                await reader.read()
                writer.close()
            return handlers() - before

    assert asyncio.run(kept_after_probes()) <= 1
