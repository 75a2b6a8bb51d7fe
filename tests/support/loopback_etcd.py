"""The real `prepare-member` and etcd on loopback, behind the part of a management API that is read."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web

from tenantry.clients.talos import pki
from tenantry.fleet.health.etcd import member_names
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.toolchain.hosting import hosting_programs
from tests.support.talos_machines import spare_address

TOKEN = "the-management-token"
_CLAIM = {"resources": {"requests": {"storage": "8Gi"}}}
_RESOURCES = {"pods": "Pod", "persistentvolumeclaims": "PersistentVolumeClaim", "statefulsets": "StatefulSet"}


class Pod:
    """Runs the init container and then etcd, once each."""

    def __init__(self, prepare, folder):
        self.is_prepared = self._is_stopped = False
        self.log, self._lock, self._process = folder.with_suffix(".log"), threading.Lock(), None
        self._thread = threading.Thread(target=self._run, args=(prepare, folder))
        self._thread.start()

    def _run(self, prepare, folder):
        if self._container(prepare) == 0:
            self.is_prepared = True
            self._container(["etcd", f"--config-file={folder}/data/member/config.json"])

    def _container(self, command):
        with self._lock, self.log.open("a") as log:
            if self._is_stopped:
                return None
            path = {"PATH": os.pathsep.join([str(hosting_programs(print)), os.environ["PATH"]])}
            self._process = subprocess.Popen(command, stderr=log, env=path)
        return self._process.wait()

    def kill(self):
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.kill()
        self._thread.join()


class LoopbackEtcd:
    def __init__(self, thread, root, secrets, settings):
        self.root, self.settings, self.pods = root, settings, {}
        self.hosts = {name: spare_address(thread) for name in member_names(3)}
        own = secrets.sign(
            pki.ETCD,
            "etcd",
            [],
            datetime.now(UTC) + timedelta(days=1),
            uses=(pki.CLIENT, pki.SERVER),
            names=["localhost", *self.hosts.values()],
        )
        for name, text in {
            "ca": secrets.trusted_pem(pki.ETCD),
            "certificate": own.crt,
            "key": own.key,
        }.items():
            (root / name).write_text(text)
        self.kubeconfig = ""
        # Set to cut off each connection once a member has sent that many bytes.
        self.cut_after = None
        self.replicas = 0

    def start(self, name, cluster="etcd-0"):
        """`cluster` is the member that stands for the Service of the healthy ones."""
        (self.root / name).mkdir(exist_ok=True)
        prepare = [
            *(Path(sys.executable).with_name("tenantry-hosted"), "prepare-member", f"--name={name}"),
            *(f"--member={member}={host}" for member, host in self.hosts.items()),
            *(f"--{each}={self.root / each}" for each in ("ca", "certificate", "key")),
            *(f"--cluster={self.hosts[cluster]}", f"--volume={self.root / name}"),
            *(f"--address={self.hosts[name]}", f"--settings={json.dumps(self.settings)}"),
        ]
        self.pods[name] = Pod(prepare, self.root / name)

    def kill(self, *names, lose_volume=False):
        for name in names:
            self.pods.pop(name).kill()
            if lose_volume:
                shutil.rmtree(self.root / name)

    def application(self):
        app = web.Application()
        app.router.add_get("/api/v1/namespaces/hosted-acme/pods/{pod}/portforward", self._forward)
        app.router.add_get("/api/v1/namespaces/hosted-acme/{resource}", self._list)
        app.router.add_get("/apis/apps/v1/namespaces/hosted-acme/statefulsets/etcd", self._stateful_set)
        for group in ("/api/v1", "/apis/apps/v1"):
            app.router.add_get(group, self._discovery)
        return app

    async def _discovery(self, request):
        listed = [{"name": name, "kind": kind, "namespaced": True} for name, kind in _RESOURCES.items()]
        return web.json_response({"resources": listed})

    async def _stateful_set(self, request):
        spec = {"replicas": self.replicas, "volumeClaimTemplates": [{"spec": _CLAIM}]}
        return web.json_response(
            {"metadata": {"generation": 1}, "spec": spec, "status": {"observedGeneration": 1}}
        )

    async def _list(self, request):
        def pod(name):
            status = str(self.pods[name].is_prepared)
            conditions = [{"type": each, "status": status} for each in ("Initialized", "Ready")]
            metadata = {"name": name, "uid": name, "labels": {}}
            return {"metadata": metadata, "spec": {"nodeName": "n1"}, "status": {"conditions": conditions}}

        def claim(name):
            spec = {"volumeName": name, **_CLAIM}
            return {"metadata": {"name": f"data-{name}", "uid": name}, "spec": spec}

        if request.match_info["resource"] == "pods":
            return web.json_response({"items": list(map(pod, self.pods))})
        return web.json_response(
            {"items": [claim(name) for name in self.hosts if (self.root / name).exists()]}
        )

    async def _forward(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.json_response({"code": 403, "message": "pods/portforward is forbidden"}, status=403)
        port, socket = int(request.query["ports"]), web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))
        try:
            reader, writer = await asyncio.open_connection(self.hosts[request.match_info["pod"]], port)
        except OSError:
            await socket.send_bytes(f"\1error forwarding port {port}: connect: connection refused".encode())
            return socket

        async def copy_replies():
            sent = 0
            with suppress(OSError):
                while (data := await reader.read(2**15)) and sent < (self.cut_after or 2**60):
                    await socket.send_bytes(b"\0" + data)
                    sent += len(data)
            await socket.close()

        replies = asyncio.create_task(copy_replies())
        async for message in socket:
            writer.write(message.data[1:])
        writer.close()
        await replies
        return socket


@contextmanager
def running(thread, root, secrets, settings):
    hosting_programs(print)  # a first build takes longer than a test waits for its pods
    etcd = LoopbackEtcd(thread, root, secrets, settings)
    authority, runner = KeyPair.new_authority("management"), web.AppRunner(etcd.application())
    thread.run(runner.setup())
    tls = server_context(authority.issue("kube-apiserver", hosts=[thread.address]))
    thread.run(thread.call(lambda: web.TCPSite(runner, thread.address, 0, ssl_context=tls)).start())
    (root / "management.crt").write_text(authority.certificate)
    cluster = {
        "server": f"https://{thread.address}:{runner.addresses[0][1]}",
        "certificate-authority": str(root / "management.crt"),
    }
    etcd.kubeconfig = json.dumps(
        {
            "clusters": [{"name": "m", "cluster": cluster}],
            "users": [{"name": "m", "user": {"token": TOKEN}}],
            "contexts": [{"name": "m", "context": {"cluster": "m", "user": "m"}}],
            "current-context": "m",
        }
    )
    try:
        yield etcd
    finally:
        etcd.kill(*etcd.pods)
        thread.run(runner.cleanup())
