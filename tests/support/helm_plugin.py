"""Pulumi's real Kubernetes plugin, with no engine and no cluster."""

import json
import os
import subprocess
from contextlib import contextmanager

import grpc
from google.protobuf import json_format
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from tenantry.automation.engine.rebuild.plugins import Plugin
from tenantry.toolchain import tools

URN = "urn:pulumi:acme::tenantry::kubernetes:helm.sh/v3:Release::hello"
_NO_CLUSTER = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1"}}],
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "current-context": "none",
}


@contextmanager
def running(folder):
    """Yields a function that takes a Release's inputs, and returns the values that Helm would get."""
    (program,) = tools.install(print).pulumi_home.glob("plugins/resource-kubernetes-*/pulumi-resource-*")
    environment = {**os.environ, "HOME": str(folder)}
    with subprocess.Popen(
        [program, "127.0.0.1:1"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = f"127.0.0.1:{process.stdout.readline().strip()}"
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                _configure(channel)
                plugin = Plugin(channel)
                yield lambda inputs: plugin.predict(URN, plugin.check(URN, inputs)).get("values", {})
        finally:
            process.kill()


def _configure(channel):
    kubeconfig = json.dumps(_NO_CLUSTER)
    request = {
        "variables": {"kubernetes:config:kubeconfig": kubeconfig},
        "args": {"kubeconfig": kubeconfig},
        "acceptSecrets": True,
    }
    stub = provider_pb2_grpc.ResourceProviderStub(channel)
    stub.Configure(json_format.ParseDict(request, provider_pb2.ConfigureRequest()))
