"""A controller that serves autoscalers, and pods that need a node each."""

from contextlib import contextmanager

import yaml

from tests.support.controller import running
from tests.support.site import eventually, manifest

QUICK = {"scanInterval": "1s", "scaleDownUnneededTime": "2s", "scaleDownDelayAfterAdd": "2s"}


@contextmanager
def serving_autoscalers(site, **settings):
    """Starts a controller, and writes its address into fleet.yaml."""
    with running(site.root / "controller", site.env, "--listen-autoscalers=127.0.0.1:0") as replica:
        (served,) = replica.wait_for("autoscalers")
        with site.editing() as fleet:
            fleet["management"]["autoscaler"] = {"address": f"127.0.0.1:{served['port']}", **settings}
        yield replica


def scaled_pool(name, most, **fields):
    return {"min": 0, "max": most, "labels": {"example.com/pool": name}, **fields}


def pods_for(pool, replicas):
    """Returns a Deployment, of whose pods a node of the pool with two CPUs takes one."""
    container = {"name": "app", "image": "example.com/app:1", "resources": {"requests": {"cpu": "1500m"}}}
    place = {
        "nodeSelector": {"example.com/pool": pool},
        "tolerations": [{"key": "example.com/pool", "value": pool}],
    }
    spec = {**place, "containers": [container]}
    template = {"metadata": {"labels": {"app": pool}}, "spec": spec}
    wanted = {"replicas": replicas, "selector": {"matchLabels": {"app": pool}}, "template": template}
    return manifest("Deployment", pool, wanted, "apps/v1")


def running_on(cluster, pool):
    """Returns the node of each of those pods that runs."""
    pods = cluster.get("pods", f"--selector=app={pool}")
    return sorted(each["spec"]["nodeName"] for each in pods if each["status"]["phase"] == "Running")


def events_of(cluster):
    """Returns the reason and the message of each event that the autoscaler has recorded."""
    selector = "--field-selector=source=cluster-autoscaler"
    return [(each["reason"], each["message"]) for each in cluster.get("events", "-A", selector)]


def await_pool(cluster, pool):
    """Waits until the autoscaler knows of the pool, and returns what it says of it."""

    def status():
        selector = "--field-selector=metadata.name=cluster-autoscaler-status"
        found = cluster.get("configmaps", "-n", "kube-system", selector)
        groups = yaml.safe_load(found[0]["data"]["status"])["nodeGroups"] if found else []
        return next((each for each in groups if each["name"] == pool), None)

    return eventually(status)
