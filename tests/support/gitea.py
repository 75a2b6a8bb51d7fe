"""A real Gitea on loopback, which dials nothing but webhooks on loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import requests

from tenantry.clients.connections import session_trusting
from tenantry.sandbox.certificates import KeyPair
from tenantry.toolchain import conda, pins
from tests.support.site import eventually, run

ADMIN, PASSWORD = "operator", "password-0123456789"
ADDRESS = "127.3.0.1"

_SETTINGS = """
[server]
PROTOCOL = {protocol}
CERT_FILE = server.crt
KEY_FILE = server.key
HTTP_ADDR = {address}
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = {oidc}
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[webhook]
ALLOWED_HOST_LIST = loopback
"""


class Gitea:
    def __init__(self, url, ca_file):
        self.url, self.api, self.ca_file = url, f"{url}/api/v1", ca_file

    def ask(self, method, path, user=ADMIN, /, **body):
        reply = session_trusting(self.ca_file).request(
            method, self.api + path, json=body or None, auth=(user, PASSWORD), timeout=60
        )
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def add_user(self, name):
        email = f"{name}@example.com"
        self.ask(
            "POST", "/admin/users", username=name, email=email, password=PASSWORD, must_change_password=False
        )

    def token_of(self, user, *scopes):
        return self.ask("POST", f"/users/{user}/tokens", user, name=os.urandom(4).hex(), scopes=scopes)[
            "sha1"
        ]

    def remote(self, repository, user=ADMIN):
        """Returns a URL for Git, with the user's login."""
        return f"http://{user}:{PASSWORD}@{urlsplit(self.url).netloc}/{repository}.git"


@contextmanager
def serving(folder, *, oidc=False):
    """With `oidc`, it is also an identity provider, and so serves HTTPS."""
    # Gitea gets its port only when it starts, so the address is one that nothing else here uses.
    with socket.create_server((address := ADDRESS, 0)) as probe:
        port = probe.getsockname()[1]
    authority, protocol = KeyPair.new_authority("Gitea's CA"), "https" if oidc else "http"
    authority.issue("gitea", hosts=[address]).write(folder / "custom", "server")
    gitea = Gitea(f"{protocol}://{address}:{port}", authority.write(folder, "ca")[0])
    settings = folder / "app.ini"
    settings.write_text(
        _SETTINGS.format(protocol=protocol, address=address, port=port, url=gitea.url, oidc=oidc)
    )
    program = conda.programs("tests", pins.TEST_PACKAGES, print) / "gitea"
    command = [program, "--work-path", folder, "--config", settings]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*command, "web"], env=env, stdout=log, stderr=log) as server,
    ):
        try:

            def answers():
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(requests.ConnectionError):
                    return session_trusting(gitea.ca_file).get(f"{gitea.url}/api/healthz", timeout=60).ok

            eventually(answers)
            login = f"--username={ADMIN} --password={PASSWORD} --email={ADMIN}@example.com"
            run(*command, "admin", "user", "create", "--admin", *login.split(), env=env)
            yield gitea
        finally:
            server.kill()
