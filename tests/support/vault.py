"""A real Vault on loopback, in its development mode."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress

import requests

from tests.support.secret_tools import program
from tests.support.site import eventually

_ROOT, TOKEN = "root", "planted-vault-token-0123456789"


@contextmanager
def serving(folder, *keys):
    """Runs the server with these transit keys, and yields the variables with which Pulumi uses them."""
    folder.mkdir()
    # Vault gets its port only when it starts, so the address is one that nothing else here uses.
    with socket.create_server(("127.3.0.2", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={_ROOT}", f"-dev-listen-address={address}"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [program("vault"), "server", *options], env={"HOME": str(folder)}, stdout=log, stderr=log
        ) as server,
    ):
        try:

            def post(path, **body):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(requests.ConnectionError):
                    headers = {"X-Vault-Token": _ROOT}
                    return requests.post(
                        f"http://{address}/v1/{path}", json=body, headers=headers, timeout=30
                    ).ok

            eventually(lambda: post("sys/mounts/transit", type="transit"))
            assert all(post(f"transit/keys/{key}") for key in keys)
            # No more than docs/state.md asks for.
            paths = [f"transit/{verb}/{key}" for verb in ("encrypt", "decrypt") for key in keys]
            policy = json.dumps({"path": {path: {"capabilities": ["update"]} for path in paths}})
            assert post("sys/policy/tenantry", policy=policy)
            assert post("auth/token/create", id=TOKEN, policies=["tenantry"], no_default_policy=True)
            yield {"VAULT_ADDR": f"http://{address}", "VAULT_TOKEN": TOKEN}
        finally:
            server.kill()
