"""Applies what `site-setup` prints, and writes a kubeconfig for each token that it asks for."""

import asyncio
import base64
import os
import subprocess
from dataclasses import replace
from typing import TYPE_CHECKING

import yaml

from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError, Login
from tenantry.sandbox.record import SandboxError
from tenantry.sandbox.sites.kubevirt import fleet
from tenantry.sandbox.sites.kubevirt.objects import SECRET, at, place_of
from tenantry.toolchain import tools

if TYPE_CHECKING:
    from tenantry.sandbox.handle import Sandbox

_TOKEN_SECONDS = 120


def run(sandbox: "Sandbox", manifests: str) -> None:
    folder = sandbox.folder
    done = subprocess.run(
        [
            "kubectl",
            f"--kubeconfig={folder.kubeconfig}",
            f"--cache-dir={folder.run / 'kubectl'}",
            "apply",
            "--filename=-",
        ],
        input=manifests,
        env={"PATH": os.pathsep.join(map(str, tools.server_programs(print)))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SandboxError(f"The host cluster refused the manifests of site-setup: {done.stderr.strip()}")
    admin = Login.from_kubeconfig(folder.kubeconfig.read_text())
    for each in yaml.safe_load_all(manifests):
        if at(each, "type") == "kubernetes.io/service-account-token":
            name = each["metadata"]["name"]
            try:
                login = replace(
                    admin, server=sandbox.endpoint, pair=None, token=asyncio.run(_token_in(admin, each))
                )
            except (KubernetesError, TimeoutError) as error:
                raise SandboxError(f"The Secret {name} got no token. {error}") from None
            fleet.kubeconfig_file(folder, name).write_text(login.as_kubeconfig(name))


async def _token_in(admin: Login, secret: Json) -> str:
    async with Client(admin) as client, asyncio.timeout(_TOKEN_SECONDS):
        while not (token := at(await client.get(SECRET.path(*place_of(secret))), "data.token")):
            await asyncio.sleep(0.2)
    return base64.b64decode(token).decode()
