"""Tenantry makes of a management kubeconfig what the real kubectl makes of it."""

import base64
import json
import os
import select
import signal
import socket
import socketserver
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import yaml

from tenantry.clients.kubernetes import logins, transport
from tenantry.clients.kubernetes.client import Kubernetes, kubeconfig_of, login_secrets
from tenantry.clients.kubernetes.kubeconfig import Cluster
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.fleet_file import Management
from tenantry.sandbox.certificates import KeyPair, server_context
from tests.support.site import run

PATH = "/api/v1/namespaces/kube-system"
NAMESPACE = b'{"metadata": {"uid": "1"}}'
V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
CA = KeyPair.new_authority("management")
SERVER, ADA, BOB = CA.issue("api", hosts=["127.0.0.1", "api.example"]), CA.issue("ada"), CA.issue("bob")
# It notes what it is told, and prints the next answer.
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$KUBERNETES_EXEC_INFO" | tr -d '\\n' >> calls; echo "\t$* $FLAVOUR" >> calls
cat answer; [ ! -f next ] || mv next answer
"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def id_token(expires):
    return f"e30.{encoded(json.dumps({'exp': expires})).rstrip('=')}.c2ln"


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def api():
    """A server that notes who asked, and refuses the token `revoked`."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            subject = (self.connection.getpeercert() or {}).get("subject", [[(None, None)]])[0][0][1]
            headers = sorted(
                (name.lower(), value)
                for name, value in self.headers.items()
                if name.lower().startswith(("authorization", "impersonate"))
            )
            seen.append(SimpleNamespace(path=self.path, subject=subject, headers=headers))
            self.send_response(401 if self.headers["Authorization"] == "Bearer revoked" else 200)
            self.send_header("Content-Length", str(len(NAMESPACE)))
            self.end_headers()
            self.wfile.write(NAMESPACE)

        def log_message(self, *_):
            pass

    server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Handler), server_context(SERVER, CA.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server) as port:
        yield SimpleNamespace(port=port, seen=seen)


@pytest.fixture
def proxy(api):
    """An HTTP and SOCKS proxy, which leads to the API whatever address it is asked for."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            if client.recv(4096).startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                client.sendall(b"\5\0")
                client.recv(4096)
                client.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(("127.0.0.1", api.port)) as server, suppress(ConnectionError):
                other = {client: server, server: client}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"127.0.0.1:{port}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds the kubeconfig and the files that it may name. It is not the working folder."""
    CA.write(folder := tmp_path / "kube", "ca")
    ADA.write(folder, "ada")
    (folder / "token").write_text("from-a-file\n")
    (folder / "plugin").write_text(PLUGIN)
    (folder / "plugin").chmod(0o700)
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


def config(api, user, cluster=()):
    trust = {} if {"certificate-authority", "insecure-skip-tls-verify"} & {*cluster} else CA_DATA
    return {
        "current-context": "hub",
        "clusters": [
            {"name": "c", "cluster": {"server": f"https://127.0.0.1:{api.port}", **trust, **dict(cluster)}}
        ],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "hub", "context": {"cluster": "c", "user": "u"}}],
    }


def write(folder, content, name="config"):
    (folder / name).write_text(yaml.safe_dump(content))


def answer(folder, status, version=V1, name="answer"):
    (folder / name).write_text(
        json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    )


def plugin(version=V1, **fields):
    mode = {"interactiveMode": "IfAvailable"} if version == V1 else {}
    return {"exec": {"apiVersion": version, "command": "./plugin", **mode, **fields}}


def certificate_of(pair):
    return {"clientCertificateData": pair.certificate, "clientKeyData": pair.key}


def management():
    return kubeconfig_of(Management.model_validate({"kubeconfig": {"env": "KUBECONFIG"}}))


def ask():
    with Kubernetes(management()) as client:
        client.require_serving()


def assert_as_kubectl(api, folder):
    """Also gives kubectl, in another folder, the text that Pulumi's plugin would get."""
    ask()
    run("kubectl", "get", "--raw", PATH)
    (elsewhere := folder.parent / "for-pulumi").write_text(management())
    run("kubectl", "get", "--raw", PATH, "--kubeconfig", elsewhere)
    ours, kubectls, pulumis = api.seen
    assert ours == kubectls == pulumis
    return ours


CA_DATA = {"certificate-authority-data": encoded(CA.certificate)}
TOKEN = {"token": "planted"}
AS_ADA = {"client-certificate-data": encoded(ADA.certificate), "client-key-data": encoded(ADA.key)}
OIDC = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "a", "id-token": id_token(2**32)}
IMPERSONATING = {"as": "ops", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"a.io/b": ["c", "d"]}}
CASES = {
    "a certificate and a token": ({**AS_ADA, **TOKEN}, {}),
    "relative files": (
        {"client-certificate": "ada.crt", "client-key": "../kube/ada.key"},
        {"certificate-authority": "ca.crt"},
    ),
    "a token's file before the token": ({"tokenFile": "token", **TOKEN}, {}),
    "a password": ({"username": "ada", "password": "naïve"}, {}),
    "empty fields": ({"token": "", "tokenFile": "", "exec": None, **AS_ADA}, {"proxy-url": ""}),
    "a token before a plugin": ({**TOKEN, **plugin(command="absent")}, {}),
    "a certificate before a plugin": ({**AS_ADA, **plugin(command="absent")}, {}),
    "impersonation": ({**TOKEN, **IMPERSONATING}, {}),
    "the built-in OIDC login": ({"auth-provider": {"name": "oidc", "config": OIDC}}, {}),
    "no verification": (TOKEN, {"insecure-skip-tls-verify": True}),
    "the server's own certificate as the CA": (
        TOKEN,
        {"certificate-authority-data": encoded(SERVER.certificate)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_server_sees_the_same_user_as_from_kubectl(programs, api, folder, case):
    write(folder, config(api, *CASES[case]))
    seen = assert_as_kubectl(api, folder)
    assert seen.subject or seen.headers


@pytest.mark.parametrize(
    ("version", "status"),
    [(V1, certificate_of(ADA)), (V1, {**certificate_of(ADA), **TOKEN}), (V1BETA1, TOKEN)],
    ids=["certificate", "both", "token"],
)
def test_a_plugin_is_told_and_heard_as_by_kubectl(programs, api, folder, version, status):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "hub"}}
    user = plugin(version, args=["a b"], env=[{"name": "FLAVOUR", "value": "x"}], provideClusterInfo=True)
    write(folder, config(api, user, {"extensions": [extension], "tls-server-name": "api.example"}))
    answer(folder, status, version)
    assert assert_as_kubectl(api, folder).subject == ("ada" if "clientKeyData" in status else None)
    calls = [line.split("\t") for line in (folder / "calls").read_text().splitlines()]
    ours, kubectls, _ = ((json.loads(info), arguments) for info, arguments in calls)
    assert ours == kubectls


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_and_a_server_name_are_used(programs, api, proxy, folder, scheme):
    cluster = {"server": "https://127.0.0.2:1", "proxy-url": f"{scheme}://{proxy}"}
    write(folder, config(api, AS_ADA, {**cluster, "tls-server-name": "api.example"}))
    assert_as_kubectl(api, folder)
    write(folder, config(api, AS_ADA, cluster))
    with pytest.raises(TemporaryError, match="is not trusted"):
        ask()


@pytest.mark.parametrize(
    ("variable", "host", "is_used"),
    [
        ("https_proxy", "api.example", True),
        ("https_proxy", "192.0.2.7", False),
        ("https_proxy", "127.0.0.1", False),
        ("https_proxy", "localhost", False),
        ("all_proxy", "api.example", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_go_chooses_it(monkeypatch, variable, host, is_used):
    monkeypatch.setattr(os, "environ", {variable: "proxy.example:3128", "no_proxy": "192.0.2.0/24"})
    chosen = transport.proxy_for(Cluster(server=f"https://{host}:6443"))
    assert chosen == ("http://proxy.example:3128" if is_used else None)


def test_several_files_are_merged_and_other_contexts_may_be_broken(programs, api, folder, monkeypatch):
    whole = config(api, {"tokenFile": "../token"})
    broken = {"users": [{"name": "empty"}], "contexts": [{"name": "old", "context": {"user": "gone"}}]}
    (folder / "below").mkdir()
    write(folder, {**broken, "clusters": whole["clusters"]})
    write(folder, {**whole, "clusters": None}, "below/second")
    write(folder, config(api, TOKEN, {"server": "https://127.0.0.1:1"}) | {"current-context": "old"}, "third")
    (folder / "empty").touch()
    names = ("absent", "empty", "config", "below/second", "third")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(folder / name) for name in names))
    assert assert_as_kubectl(api, folder).headers == [("authorization", "Bearer from-a-file")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_works(programs, api, folder, encoding):
    text = yaml.safe_dump(config(api, TOKEN)).replace("hub", "2026-01-01")
    (folder / "config").write_text(text, encoding, newline="\r\n")
    assert_as_kubectl(api, folder)


def test_a_server_may_have_a_path_and_no_user(api, folder):
    content = config(api, {}, {"server": f"https://127.0.0.1:{api.port}/k8s/clusters/local"})
    (folder / "config").write_text(json.dumps(content | {"users": None}, indent="\t"))
    ask()
    assert api.seen == [SimpleNamespace(path=f"/k8s/clusters/local{PATH}", subject=None, headers=[])]


def test_a_kubeconfig_that_stands_alone_reaches_pulumi_as_it_is(api, folder):
    content = config(api, plugin(command="kubelogin"), {"certificate-authority": f"{folder}//ca.crt"})
    content["users"].append({"name": "other", "user": {"tokenFile": "relative"}})
    (folder / "config").write_text(text := f"# A comment\n{yaml.safe_dump(content).strip()}")
    assert management() == text


def test_a_plugin_is_asked_again_only_once_its_credential_has_expired_or_is_refused(api, folder, monkeypatch):
    write(folder, config(api, plugin()))
    answer(folder, {"token": "revoked"})
    answer(folder, {**certificate_of(ADA), "expirationTimestamp": "2100-01-01T00:00:00Z"}, name="next")
    with Kubernetes(management()) as client:
        client.require_serving()
        answer(folder, certificate_of(BOB))
        ask()
        monkeypatch.setattr(logins, "time", SimpleNamespace(time=lambda: 2**33))
        client.require_serving()
    assert [each.subject for each in api.seen] == [None, "ada", "ada", "bob"]


def test_a_tokens_file_is_read_again(api, folder):
    write(folder, config(api, {"tokenFile": "token"}))
    with Kubernetes(management()) as client:
        client.require_serving()
        (folder / "token").write_text("renewed")
        client.require_serving()
    assert [each.headers[0][1] for each in api.seen] == ["Bearer from-a-file", "Bearer renewed"]


EXPIRED = {**OIDC, "id-token": id_token(int(time.time()) - 60)}
FAULTS = {
    "cannot be run: No such file or directory. Get it here.": plugin(
        command="absent", installHint="Get it here."
    ),
    "exited with 3: sign in first": plugin(command="sh", args=["-c", "echo sign in first >&2; exit 3"]),
    "printed no ExecCredential": plugin(command="echo", args=['{"status": {"clientKeyData": "planted"}}']),
    "plugin printf printed no ExecCredential": plugin(command="printf", args=["planted: [\\377"]),
    "demands a terminal": plugin(interactiveMode="Always"),
    "`user.exec.command` is missing": {"exec": {"apiVersion": V1}},
    "`user.client-key-data` is not valid": {**AS_ADA, "client-key-data": "planted"},
    "Cannot use the kubeconfig of https": {**AS_ADA, "client-key-data": encoded("planted")},
    "No such file or directory: '.*/kube/absent'": {"tokenFile": "absent"},
    "its token has a character": {"token": "planted\nagain"},
    "To renew it, run `kubectl version`": {"auth-provider": {"name": "oidc", "config": EXPIRED}},
    "no longer has the kubeconfig's auth-provider 'gcp'": {"auth-provider": {"name": "gcp"}},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_login_that_cannot_work_is_explained_and_not_shown(api, folder, message):
    write(folder, config(api, FAULTS[message]))
    with pytest.raises((InputError, TemporaryError), match=message) as refusal:
        ask()
    assert "planted" not in str(refusal.value) and not api.seen


@pytest.mark.parametrize(
    ("text", "message"),
    [("token: planted: [", "not a kubeconfig"), ("- planted", "not a kubeconfig"), ("a: b", "use-context")],
)
def test_what_is_no_kubeconfig_is_refused_and_not_shown(folder, text, message):
    (folder / "config").write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        management()
    assert "planted" not in str(refusal.value)


def test_what_a_login_is_given_counts_as_a_secret(api):
    user = {"auth-provider": {"name": "oidc", "config": {**OIDC, "refresh-token": "r", "client-secret": "s"}}}
    assert login_secrets(json.dumps(config(api, user))) == {OIDC["id-token"], "r", "s"}
    variables = [{"name": "AWS_SECRET_ACCESS_KEY", "value": "k"}, {"name": "AWS_REGION", "value": "eu"}]
    assert login_secrets(json.dumps(config(api, plugin(env=variables)))) == {"k"}


def test_a_plugin_may_leave_a_helper_running(api, folder, monkeypatch):
    """The helper, like a tunnel or an agent, keeps the plugin's standard error open."""
    monkeypatch.setattr(logins, "PLUGIN_SECONDS", 10)
    (folder / "plugin").write_text(f"{PLUGIN}sleep 30 > /dev/null &\necho $! > helper\n")
    write(folder, config(api, plugin()))
    answer(folder, {"token": "fresh"})
    try:
        ask()
    finally:
        os.kill(int((folder / "helper").read_text()), signal.SIGTERM)
    assert api.seen[0].headers == [("authorization", "Bearer fresh")]
