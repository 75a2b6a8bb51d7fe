"""The Proxmox simulator, served over TLS from a thread of the test process.

It has no hypervisor, so a VM that runs boots nothing. There is no Kubernetes and no Pulumi either.
"""

import asyncio
import copy
import io
import json
import os
import random
import shutil
import socket
import threading
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from urllib.parse import unquote

import requests
from aiohttp import web

from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.record import FACTORY_PORT, PROXMOX_PORT
from tenantry.sandbox.sites.proxmox import root_shell, wiring
from tenantry.sandbox.sites.proxmox.dispatch import routing
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.server import Server
from tenantry.sandbox.talos import image_factory
from tenantry.sites.proxmox.api.client import Proxmox, login_for
from tenantry.sites.proxmox.plan import access
from tests.support import pve_schema
from tests.support.contract_site import ContractSite
from tests.support.proxmox_tenant import TenantOnSite
from tests.support.site import failed

ADMIN = "admin@pve"
DIRECTORY_USER, PASSWORD = "ops@corp", "pa$$ w0rd&=%"

_BEFORE_SITE_SETUP = f"""
pveum user add {ADMIN}
pveum acl modify / --roles Administrator --users {ADMIN}
pvesh set /cluster/firewall/options --enable 1
"""
# The parts of a datacenter that tie it to a running event loop or to one test's faults.
_NOT_SAVED = ("tasks", "faults")


@dataclass(frozen=True)
class SiteOptions:
    """Says what a test's site looks like. `password` logs in as a directory user, in place of a token."""

    version: str = "9"
    hosts: int = 3
    password: bool = False
    flat_lan: bool = False

    def __str__(self):
        login, network = "password" if self.password else "token", "flat" if self.flat_lan else "vlans"
        return f"pve{self.version}-{login}-{self.hosts}hosts-{network}"


@dataclass(frozen=True)
class SavedSite:
    """Holds a site's state, so that many tests can start from work that was done once."""

    options: SiteOptions
    datacenter: dict
    fleet: Path
    env: dict
    tenants: dict
    schematics: set


def failures_by_code(findings):
    """Returns the text of the findings that failed, by their code."""
    return failed([(each.severity, each.code, str(each)) for each in findings])


class ServerThread:
    """Runs an event loop, and holds a loopback subnet and a certificate, for all the sites of a session."""

    def __init__(self):
        self.subnet, self.listener = _claim_subnet()
        self.address = str(self.subnet[1])
        self.authority = KeyPair.new_authority("Proxmox Virtual Environment (tests)")
        self.tls = server_context(self.authority.issue("pve1", hosts=[self.address]))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def call(self, function, *arguments):
        """Calls the function on the loop, since the simulator is not thread-safe."""

        async def call():
            return function(*arguments)

        return self.run(call())

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.listener.close()


def _claim_subnet():
    """Claims a subnet as a sandbox does, so that no probe of a node's address finds another's node."""
    for number in random.SystemRandom().sample(range(10, 250), 240):
        with suppress(OSError):
            listener = socket.create_server((f"127.{number}.0.1", PROXMOX_PORT))
            return IPv4Network(f"127.{number}.0.0/16"), listener
    raise OSError(f"No 127.N.0.1 has port {PROXMOX_PORT} free.")


@contextmanager
def serving(thread, root, start, monkeypatch):
    """Serves a site from `SiteOptions` or a `SavedSite`. On leaving, it holds each request to the schema."""
    is_saved, services = isinstance(start, SavedSite), AsyncExitStack()
    site = ProxmoxSite(thread, root, start.options if is_saved else start, monkeypatch)
    try:
        thread.run(site.serve(services))
        if is_saved:
            site.restore(start)
        else:
            site.set_up()
        yield site
    finally:
        thread.run(services.aclose())
    if os.environ.get(pve_schema.VARIABLE):
        major = site.datacenter.major
        assert [(each, found) for each in site.requests() if (found := pve_schema.misfits(each, major))] == []


class ProxmoxSite(ContractSite):
    kind_name = "proxmox"

    def __init__(self, thread, root, options, patch):
        super().__init__(thread, root, patch)
        self.options = options
        self.endpoint = f"https://{thread.address}:{PROXMOX_PORT}"
        self.datacenter = Datacenter(options.version, options.hosts, self.faults, thread.subnet)
        self.user = DIRECTORY_USER if options.password else access.PROVISIONER
        self.factory = f"http://{thread.address}:{FACTORY_PORT}"
        # Each request that the Image Factory has got, as its method and its path.
        self.factory_requests = []
        self._schematics = set()
        # What `create_tenant` has made, by name.
        self.created = {}
        # The seconds that the client would have slept between retries.
        self.pauses = []
        patch.setattr(Proxmox.call.retry, "sleep", self.pauses.append)

    async def serve(self, services):
        thread = self._thread
        proxmox = Server(self.datacenter, self._request_log, refused_login_seconds=0).application
        factory = image_factory.application(self._schematics, self.datacenter.faults)
        factory.middlewares.append(self._log_factory_request)
        for application, listener, tls in [
            (proxmox, thread.listener.dup(), thread.tls),
            (factory, socket.create_server((thread.address, FACTORY_PORT)), None),
        ]:
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
            await runner.setup()
            services.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener, ssl_context=tls).start()
        services.callback(self._cancel_tasks)

    @web.middleware
    async def _log_factory_request(self, request, handler):
        self.factory_requests.append((request.method, request.path))
        return await handler(request)

    def _cancel_tasks(self):
        for task in self.datacenter.tasks.values():
            task.work.cancel()

    def set_up(self):
        """Writes fleet.yaml, and runs the script that `tenantry site-setup` prints for it."""
        (self.fleet / "tenants").mkdir(parents=True)
        (self.fleet / "pve-root-ca.pem").write_text(self._thread.authority.certificate)
        (self.fleet / "fleet.yaml").write_text(json.dumps(self._fleet_file(), indent=1))
        self._point_environment_here()
        self.as_root(_BEFORE_SITE_SETUP)
        if self.options.password:
            self.admin("POST", "/access/users", userid=DIRECTORY_USER, password=PASSWORD)
        issued = map(json.loads, self.as_root(self.tenantry("site-setup").stdout).splitlines())
        tokens = [f"{each['full-tokenid']}={each['value']}" for each in issued]
        self.setenv(PREVIEW_TOKEN=tokens[0])
        if self.options.password:
            self.setenv(PROXMOX_VE_USERNAME=DIRECTORY_USER, PROXMOX_VE_PASSWORD=PASSWORD)
        else:
            self.setenv(PROXMOX_VE_API_TOKEN=tokens[1])

    def _fleet_file(self):
        login = (
            {"username": DIRECTORY_USER, "password": {"env": "PROXMOX_VE_PASSWORD"}}
            if self.options.password
            else {"token": {"env": "PROXMOX_VE_API_TOKEN"}}
        )
        segments = {"gateway": self.address(0, 254)} if self.options.flat_lan else {"vlanBase": 1000}
        site = {
            "kind": "proxmox",
            "endpoint": self.endpoint,
            **login,
            "caFile": "pve-root-ca.pem",
            "imageFactory": self.factory,
            "volumes": {"type": "dir", "path": "/srv/tenants/{tenant}"},
            "network": {"cidr": str(self._thread.subnet), **segments},
            "firewall": {"isolate": True},
        }
        defaults = {"talos": "1.12.6", "kubernetes": "1.34.3", "dns": [self.address(0, 53)]}
        return {"apiVersion": "tenantry/v1", "sites": {"dc1": site}, "defaults": defaults}

    def _point_environment_here(self):
        self.setenv(
            TENANTRY_FLEET=str(self.fleet),
            PROXMOX_VE_ENDPOINT=self.endpoint,
            SSL_CERT_FILE=str(self.fleet / "pve-root-ca.pem"),
            PULUMI_CONFIG_PASSPHRASE="a passphrase",
        )

    def save(self):
        kept = {name: value for name, value in vars(self.datacenter).items() if name not in _NOT_SAVED}
        return SavedSite(
            self.options,
            self._thread.call(copy.deepcopy, kept),
            self.fleet,
            dict(self.env),
            dict(self.created),
            set(self._schematics),
        )

    def restore(self, saved):
        vars(self.datacenter).update(copy.deepcopy(saved.datacenter))
        shutil.copytree(saved.fleet, self.fleet)
        self.setenv(**saved.env)
        self.created |= saved.tenants
        self._schematics |= saved.schematics
        self._point_environment_here()

    def read_without_http(self):
        """Hands the client's reads straight to the simulator's routes, for tests that make thousands.

        They are judged and logged as before. Logins and writes still go over TLS, and so does everything
        while a fault strikes requests.
        """
        over_tls, lock = Proxmox._send, threading.Lock()

        def send(client, method, path, parameters, headers):
            if method != "GET" or any(fault.request for fault in self.datacenter.faults.active):
                return over_tls(client, method, path, parameters, headers)
            with lock:
                return self._read(client.principal, unquote(path), parameters)

        self._patch.setattr(Proxmox, "_send", send)

    def _read(self, principal, path, parameters):
        route, in_path = routing.find("GET", path)
        given = {name: str(value) for name, value in parameters.items()} | in_path
        reply = requests.Response()
        try:
            reply.status_code, body = 200, {"data": route.serve(self.datacenter, principal, given)}
        except ApiError as error:
            reply.status_code, reply.reason = error.status, str(error)
            body = {"data": None, "errors": error.fields}
        reply.raw, reply.encoding = io.BytesIO(json.dumps(body).encode()), "utf-8"
        logged = {"method": "GET", "path": path, "principal": principal, "parameters": given}
        with self._request_log.open("a") as log:
            print(json.dumps({**logged, "status": reply.status_code}), file=log)
        return reply

    # The fleet's files

    def configure(self, **changes):
        """Sets keys of the site in fleet.yaml. Those of `network` and `firewall` are merged."""
        with self.editing() as fleet:
            site = fleet["sites"]["dc1"]
            for key, value in changes.items():
                site[key] = site[key] | value if key in ("network", "firewall") else value

    # The product

    def client(self):
        """Returns the product's API client, logged in as the provisioner."""
        return Proxmox(login_for(self.settings))

    def declare(self, name):
        """Plans the tenant, and returns its resources, none of which is created yet."""
        return TenantOnSite(self.plan(name))

    def create_tenant(self, name, **fields):
        """Writes the tenant's file, and makes on the site all that `up` would."""
        self.write_tenant(name, **fields)
        tenant = self.created[name] = self.declare(name)
        tenant.create(self.client())
        self.gather_statistics()
        return tenant

    # The site's administrator, whose requests are not logged

    def as_root(self, script):
        return self._thread.call(root_shell.run, self.datacenter, script)

    def admin(self, method, path, /, **parameters):
        """Makes a request as the administrator, and waits until the task that it starts has succeeded."""

        async def request():
            route, in_path = routing.find(method, path)
            result = route.serve(self.datacenter, ADMIN, {**parameters, **in_path})
            if isinstance(result, str) and result in self.datacenter.tasks:
                outcome = await self.datacenter.tasks[result].work
                assert outcome == "OK", outcome
            return copy.deepcopy(result)

        return self._thread.run(request())

    def vms(self, tenant):
        rows = self.admin("GET", "/pools", poolid=access.pool_id(tenant))[0]["members"]
        located = [{**row, "path": f"/nodes/{row['node']}/qemu/{row['vmid']}"} for row in rows]
        vms = [{**row, **self.admin("GET", f"{row['path']}/config")} for row in located]
        return {vm["name"]: vm for vm in vms}

    def volumes(self, storage):
        listings = (f"/nodes/{host}/storage/{storage}/content" for host in self.datacenter.hosts)
        return [row["volid"] for path in listings for row in self.admin("GET", path)]

    def add_volume(self, storage, host, name, owner=9999):
        """Allocates a volume of 1 GiB, as the CSI driver would, and returns its id."""
        suffix = ".raw" if self.admin("GET", f"/storage/{storage}")["type"] == "dir" else ""
        content = f"/nodes/{host}/storage/{storage}/content"
        return self.admin("POST", content, vmid=owner, filename=f"vm-{owner}-{name}{suffix}", size="1G")

    def gather_statistics(self):
        """Ages the VMs, since Proxmox lists one's name, size and status only after some seconds."""
        for vm in self.datacenter.vms.values():
            vm.made -= 10

    def connects(self, sender, dest, port, source=None):
        """Says whether the VMs' firewalls would pass a TCP connection. Nothing is dialled."""
        vm = wiring.vm_at(self.datacenter, sender)
        return wiring.connects(self.datacenter, vm, source or sender, dest, "tcp", port)

    # Faults and the request log

    @contextmanager
    def no_writes(self):
        with self.recording() as made:
            yield
        assert [each for each in made if each["method"] != "GET" and each["path"] != "/access/ticket"] == []
