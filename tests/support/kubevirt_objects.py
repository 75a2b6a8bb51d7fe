"""Objects for tests of the sandbox's KubeVirt, written as a user of KubeVirt would."""

import copy

from tenantry.sandbox.sites.kubevirt.objects import DATA_VOLUME, VM


def data_volume(name, url=None, storage_class="disks", size="10Gi", namespace=""):
    source = {"http": {"url": url}} if url else {"blank": {}}
    storage = {"storageClassName": storage_class, "resources": {"requests": {"storage": size}}}
    return {**DATA_VOLUME.new(namespace, name), "spec": {"source": source, "storage": storage}}


def virtual_machine(name, url=None, strategy="Always", storage_class="disks", namespace=""):
    """Its user data is in a Secret of the same name."""
    disk = data_volume(f"{name}-disk", url, storage_class)
    devices = {
        "disks": [{"name": each, "disk": {"bus": "virtio"}} for each in ("system", "config")],
        "interfaces": [{"name": "default", "bridge": {}}],
    }
    spec = {
        "domain": {"cpu": {"cores": 2}, "memory": {"guest": "2Gi"}, "devices": devices},
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [
            {"name": "system", "dataVolume": {"name": f"{name}-disk"}},
            {"name": "config", "cloudInitNoCloud": {"secretRef": {"name": name}}},
        ],
    }
    return {
        **VM.new(namespace, name),
        "spec": {
            "runStrategy": strategy,
            "dataVolumeTemplates": [{key: disk[key] for key in ("metadata", "spec")}],
            "template": {"metadata": {"labels": {"vm": name}}, "spec": spec},
        },
    }


def edited(thing, changes):
    """Returns a copy with a value at each dotted path, in which a number is an index. None removes a key."""
    thing = copy.deepcopy(thing)
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        holder = thing
        for key in parents:
            holder = holder[key] if isinstance(key, int) else holder.setdefault(key, {})
        if value is None:
            del holder[last]
        else:
            holder[last] = value
    return thing
