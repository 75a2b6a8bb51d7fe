"""KubeVirt fleets and snapshots for tests that reach no site. The addresses here are never dialled."""

import copy
from dataclasses import replace

from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites import kind_named
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.api.snapshots import vm_of
from tenantry.sites.kubevirt.plan import boundary, nodes, objects
from tenantry.sites.kubevirt.plan.planning import generation_of_new_vms
from tenantry.sites.kubevirt.plan.snapshot import Contents, Snapshot
from tenantry.sites.plans import PlanContext
from tests.support import fleets

KIND = kind_named("kubevirt")
CA = "f" * 32
ENDPOINT = "127.70.1.7"
SITE = {
    "kind": "kubevirt",
    "kubeconfig": {"env": "KUBEVIRT_KUBECONFIG"},
    "hostCluster": {
        "podSubnet": "10.244.0.0/16",
        "serviceSubnet": "10.96.0.0/12",
        "networks": ["127.70.0.0/16"],
    },
    "volumeClasses": ["fast"],
}
RANGES = {"podSubnet": "10.243.0.0/16", "serviceSubnet": "10.95.0.0/16"}
_DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
EMPTY = Snapshot(
    "https://127.70.0.1:6443",
    Contents("acme"),
    {
        "fast": {"metadata": {"annotations": _DEFAULT}, "allowVolumeExpansion": True},
        "slow": {"metadata": {}},
    },
)


def tenant(folder, site=None, defaults=RANGES, **fields):
    """Returns acme, which has one worker unless `pools` says otherwise."""
    fleets.write(
        folder,
        {"acme": {**fleets.ACME, "pools": {"general": {"count": 1}}, **fields}},
        sites={"dc1": SITE | (site or {})},
        defaults=defaults,
        management={"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}, "hosting": fleets.HOSTING},
    )
    return load_fleet(folder).tenant("acme")


def plan(acme, snapshot=EMPTY, **context):
    return KIND.plan(acme, snapshot, PlanContext(**context))


def record_labels(made):
    """Returns the labels that a run of this plan leaves on the namespace."""
    mark = replace(made.record.mark, ca=CA, serial=made.record.mark.serial + 1, bootstrapped=True)
    return replace(made.record, mark=mark).steady_labels() | mark.labels()


def before_the_vms(made, endpoint=ENDPOINT):
    """Returns the objects that a run of this plan declares, apart from the VMs."""
    name = made.tenant.name
    return [
        *made.boundary,
        boundary.control_plane(name, endpoint),
        *(each for group in made.access.values() for each in group),
        *(nodes.service(made.tenant, each.name, None) for each in made.vms),
        *(
            objects.SECRET.of_tenant(name, each.name, data=nodes.user_data(nodes.NO_CONFIG))
            for each in made.vms
        ),
    ]


def new_vm(made, vm, address):
    return nodes.virtual_machine(
        made.tenant, vm.machine, generation_of_new_vms(made.record.mark), CA, address
    )


def applied(made):
    """Returns the site after this plan has run, with every VM running."""
    rows = {kind: {} for kind in (*objects.DECLARED, objects.INSTANCE, objects.CLAIM, objects.DATA_VOLUME)}
    for each in copy.deepcopy(before_the_vms(made)):
        rows[objects.DECLARED_BY_NAME[each["kind"]]][objects.name_in(each)] = each
    for number, each in enumerate(made.vms, 10):
        address = f"127.70.1.{number}"
        vm = rows[objects.VM][each.name] = copy.deepcopy(each.live) or new_vm(made, each, address)
        vm["metadata"]["labels"][marks.STAGE] = "started"
        vm["spec"]["runStrategy"] = "Always"
        given = vm["metadata"]["annotations"][objects.ADDRESS]
        rows[objects.SERVICE][each.name]["status"] = {"loadBalancer": {"ingress": [{"ip": given}]}}
        status = {"phase": "Running", "nodeName": "kv1", "interfaces": [{"ipAddress": f"10.244.0.{number}"}]}
        rows[objects.INSTANCE][each.name] = {
            "metadata": {},
            "spec": vm["spec"]["template"]["spec"],
            "status": status,
        }
        disk = objects.name_in(vm["spec"]["dataVolumeTemplates"][0])
        rows[objects.CLAIM][disk] = {"spec": {"storageClassName": made.tenant.site.disk_class or "fast"}}
    namespace = objects.NAMESPACE.named("vms-acme", labels=record_labels(made))
    return holding(namespace, rows)


def holding(namespace, rows):
    own = {name: row for name, row in rows[objects.VM].items() if objects.is_own(row, "acme")}
    vms = {name: vm_of(row, rows[objects.INSTANCE].get(name)) for name, row in own.items()}
    return replace(EMPTY, contents=Contents("acme", namespace, rows, vms))


def edited(snapshot, edit):
    """Returns a copy of the site in which `edit` has changed the objects, which it gets by kind and name."""
    rows = copy.deepcopy(snapshot.contents.rows)
    edit(rows)
    return holding(snapshot.contents.namespace, rows)
