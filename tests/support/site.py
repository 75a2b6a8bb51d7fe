"""A running sandbox, as a user at a terminal has it."""

import base64
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from click.testing import CliRunner

from tenantry.automation.cli.main import main
from tenantry.clients.connections import session_trusting
from tenantry.sandbox.faults import Fault
from tenantry.sandbox.handle import Sandbox
from tests.support import pve_schema

REPOSITORY = Path(__file__).parents[2]
TENANTRY = str(Path(sys.executable).with_name("tenantry"))


def run(*command, expect=0, env=None, given="", cwd=None):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=env, input=given, cwd=cwd, timeout=900
    )
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    as_expected = done.returncode != 0 if expect == "failure" else expect in (None, done.returncode)
    assert as_expected, f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def in_process(*arguments, env=None):
    """Much quicker, for a command that starts no Pulumi process."""
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)


def eventually(look, seconds=240):
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return seen


@contextmanager
def started(root, *options, command=("sandbox", "up"), kind=None):
    """On leaving, it also checks that the sandbox itself never failed, and that every request was valid.

    `kind` is a subclass of Site. The default is Proxmox's.
    """
    kind = kind or ProxmoxSandbox
    try:
        output = run(TENANTRY, *command, "--dir", root, "--kind", kind.kind, "--owner", os.getpid(), *options)
        site = kind(root, output)
        yield site
    finally:
        run(TENANTRY, "sandbox", "down", "--dir", root)
    site.check_sandbox()


def exported_by_sandbox(root):
    """The environment of a shell that has evaluated `tenantry sandbox env`."""
    script = f'eval "$({TENANTRY} sandbox env --dir "$1")" && env -0'
    return dict(line.split("=", 1) for line in run("sh", "-c", script, "-", root).stdout.split("\0") if line)


class Site:
    """What every kind has. A subclass adds its `kind`, `is_a_write` and `requests_that_misfit`."""

    def __init__(self, root, output, env=None):
        self.root, self.output = root, output
        self.sandbox = Sandbox.find(root)
        self.fleet = self.sandbox.folder.fleet
        self.env = dict(env or exported_by_sandbox(root))
        self.env["TENANTRY_TIMEOUT"] = "4m"
        self.transcript = [output.stdout, output.stderr]
        self.management = Cluster(self, self.env.get("MANAGEMENT_KUBECONFIG"))

    def check_sandbox(self):
        """Fails if the sandbox itself crashed, or if a request did not fit the site's schema."""
        log = self.sandbox.folder.log.read_text()
        assert "Traceback" not in log, log
        if os.environ.get(pve_schema.VARIABLE):
            assert self.requests_that_misfit() == []

    def address(self, tenant_id, slot):
        return str(self.sandbox.record.subnet[256 * tenant_id + slot])

    def write_tenant(self, name, **fields):
        (self.fleet / "tenants" / f"{name}.yaml").write_text(yaml.safe_dump({"site": "dc1", **fields}))

    @contextmanager
    def editing(self, name="fleet.yaml"):
        path = self.fleet / name
        data = yaml.safe_load(path.read_text())
        yield data
        path.write_text(yaml.safe_dump(data))

    def tenantry(self, *arguments, env=None, **options):
        done = run(TENANTRY, *arguments, env={**self.env, **(env or {})}, **options)
        self.transcript += [] if arguments[0].endswith("config") else [done.stdout, done.stderr]
        return done

    def findings(self, *arguments, expect=None, **options):
        """What `doctor` or `audit` says, as (verdict, code, text), leaving out what is fine."""
        with self.no_writes():
            return findings_in(self.tenantry(*arguments, "--json", expect=expect, **options).stdout)

    def changes(self, *arguments):
        (tenant,) = json.loads(self.tenantry(*arguments, "--json").stdout)["tenants"]
        return sorted(f"{each['action']} {each['kind']} {each['name']}" for each in tenant["changes"])

    def cluster(self, name):
        self.tenantry("kubeconfig", name, "--out", self.root / f"{name}.kubeconfig")
        return Cluster(self, self.root / f"{name}.kubeconfig")

    def exported_state(self, name, *options):
        stack = f"--stack=organization/tenantry/{name}"
        return run("pulumi", "stack", "export", stack, *options, env=self.env).stdout

    def talosctl(self, name, address, *arguments, node=None, **options):
        path = self.root / f"{name}.talosconfig"
        if not path.exists():
            self.tenantry("talosconfig", name, "--out", path)
        return run(
            "talosctl",
            "--talosconfig",
            path,
            "-e",
            address,
            "-n",
            node or address,
            *arguments,
            env=self.env,
            **options,
        )

    def requests(self):
        return [json.loads(line) for line in self.sandbox.folder.request_log.read_text().splitlines()]

    @contextmanager
    def running(self, *arguments):
        """A command whose progress is followed with `says`."""
        with subprocess.Popen(
            [TENANTRY, *arguments],
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            lines = []

            def says(words):
                assert any(lines.append(line) or words in line for line in process.stderr), "".join(lines)

            process.says, process.kill = says, lambda: os.killpg(process.pid, signal.SIGKILL)
            yield process

    @contextmanager
    def no_writes(self):
        before = len(self.requests())
        yield
        assert list(filter(self.is_a_write, self.requests()[before:])) == []

    @contextmanager
    def fault(self, **fields):
        self.sandbox.inject(Fault(**fields))
        try:
            yield
        finally:
            self.sandbox.clear_faults()


class ProxmoxSandbox(Site):
    kind = "proxmox"

    def ask(self, method, path, token=None, /, **parameters):
        return session_trusting(self.sandbox.folder.authority).request(
            method,
            f"{self.env['PROXMOX_VE_ENDPOINT']}/api2/json{path}",
            **{"params" if method in ("GET", "DELETE") else "data": parameters},
            headers={"Authorization": f"PVEAPIToken={token or self.env['SANDBOX_ADMIN_TOKEN']}"},
            timeout=30,
        )

    def admin(self, method, path, /, **parameters):
        reply = self.ask(method, path, **parameters)
        assert reply.ok, f"{reply.reason} {reply.text}"
        data = reply.json()["data"]
        if isinstance(data, str) and data.startswith("UPID:"):
            status = f"/nodes/{data.split(':')[1]}/tasks/{data}/status"
            assert eventually(lambda: self.admin("GET", status).get("exitstatus")) == "OK"
        return data

    def vms(self, tenant):
        rows = self.admin("GET", "/pools", poolid=f"tenantry/{tenant}")[0]["members"]
        paths = [f"/nodes/{row['node']}/qemu/{row['vmid']}" for row in rows]
        found = [
            {**row, "path": at, **self.admin("GET", f"{at}/config")}
            for row, at in zip(rows, paths, strict=True)
        ]
        return {vm["name"]: vm for vm in found}

    def volumes(self, storage):
        hosts = [row["node"] for row in self.admin("GET", "/nodes")]
        return [
            row["volid"] for h in hosts for row in self.admin("GET", f"/nodes/{h}/storage/{storage}/content")
        ]

    def controller_token(self, tenant, release):
        data = self.management.get("secret", release, "-n", f"tenantry-{tenant}")["data"]
        return "=".join(base64.b64decode(data[key]).decode() for key in ("token_id", "token_secret"))

    def is_a_write(self, request):
        return request["method"] != "GET" and request["path"] != "/access/ticket"

    def requests_that_misfit(self):
        major = int(self.sandbox.record.options.proxmox[0])
        return [(each, problems) for each in self.requests() if (problems := pve_schema.misfits(each, major))]


class Cluster:
    def __init__(self, site, kubeconfig):
        self._site, self.kubeconfig = site, kubeconfig

    def kubectl(self, *arguments, **options):
        places = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._site.root / 'kubectl'}"
        return run("kubectl", *places, *arguments, env=self._site.env, **options)

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "-o", "json").stdout)
        return found.get("items", found)

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.get("nodes")}

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", given=yaml.safe_dump_all(objects))

    def run_pod_with_volume(self, name, node):
        """Returns the PersistentVolume, once the pod runs with it."""
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        pod = {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "containers": [{"name": "app", "image": "example.com/app"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
        }
        self.apply(manifest("PersistentVolumeClaim", name, claim), manifest("Pod", name, pod))
        self.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=240s")
        return self.get("pv", self.get("pvc", name)["spec"]["volumeName"])


def findings_in(output):
    report = json.loads(output)
    return [
        (each["verdict"], each["code"], "\n".join([each["message"], *each["commands"]]))
        for section in (*report["sites"], *report["tenants"])
        for each in section["findings"]
        if each["verdict"] != "ok"
    ]


def failed(findings):
    """The texts of the failures, by code."""
    codes = {code for verdict, code, _ in findings if verdict == "failed"}
    return {code: "\n".join(text for v, c, text in findings if (v, c) == ("failed", code)) for code in codes}


def listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def commands_in(text):
    return "\n".join(re.findall(r"(?m)^ *((?:pveum|pvesm|pvesh|pveceph|zfs|rbd|ceph) .*)", text))


def manifest(kind, name, spec, version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def taint_keys(node):
    return {taint["key"] for taint in node["spec"].get("taints", ())}
