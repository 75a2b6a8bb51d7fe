"""The steps of a VM's life. Each takes the VM as it was just read, and may be repeated."""

from tenantry.fleet.plan.cluster import TALOS_PORT
from tenantry.sites.cloud.plan.marks import POOL, Labels, Stage, owned_by
from tenantry.sites.cloudstack.api.client import JOB_SECONDS
from tenantry.sites.cloudstack.api.errors import CloudStackError
from tenantry.sites.cloudstack.api.project import TenantProject, required
from tenantry.sites.cloudstack.plan import marks
from tenantry.sites.cloudstack.plan.snapshot import Forwarding, Vm

_BUSY = ("Starting", "Stopping", "Migrating")


def at_rest(project: TenantProject, name: str) -> Vm | None:
    """Returns the VM once no job works on it, which may be one of a run that was killed."""
    for _ in project.api.polls(f"CloudStack to finish its work on the VM {name}", JOB_SECONDS):
        vm = project.vm(name)
        if vm is None or not (project.api.settle([vm.id]) or vm.state in _BUSY):
            break
    return vm


def relabel(project: TenantProject, vm: Vm, labels: Labels) -> None:
    if (text := marks.display_name(vm.name, {**vm.labels, **labels})) != vm.text:
        project.api.change("updateVirtualMachine", id=vm.id, displayname=text)


def join_balancers(project: TenantProject, vm: Vm) -> None:
    for rule in project.balancer_rules():
        is_for_it = rule.node == vm.name or vm.labels.get(POOL) in rule.forwarding.pools
        if rule.owner == project.tenant and is_for_it and vm.id not in project.members(rule):
            project.api.change("assignToLoadBalancerRule", id=rule.id, virtualmachineids=[vm.id])


def forward_talos_port(project: TenantProject, node: str, port: int) -> None:
    """Gives a worker its port of the network's first address. Its VM joins the rule when it is released."""
    wanted = Forwarding(port, TALOS_PORT, ())
    if rule := project.talos_rule(node):
        project.api.settle([rule.id])
        if rule.forwarding == wanted:
            return
        project.api.change("deleteLoadBalancerRule", id=rule.id)
    address = required(project.address(project.required_network(), ""), f"the address of {project.tenant}")
    mark = marks.text_of({**owned_by(project.tenant), marks.NODE: node})
    project.add_balancer_rule(address, f"{node}-talos", wanted, mark)


def is_forwarded(project: TenantProject, vm: Vm, port: int) -> bool:
    rule = project.talos_rule(vm.name)
    if rule is None or rule.forwarding != Forwarding(port, TALOS_PORT, ()):
        return False
    return vm.stage is not Stage.STARTED or vm.id in project.members(rule)


def leave_balancers(project: TenantProject, vm: Vm) -> None:
    for rule in project.balancer_rules():
        if rule.owner == project.tenant and vm.id in project.members(rule):
            project.api.change("removeFromLoadBalancerRule", id=rule.id, virtualmachineids=[vm.id])


def delete(project: TenantProject, name: str) -> None:
    """Expunges the VM, since one that is only destroyed keeps its name and address. Data volumes stay."""

    def attempt() -> None:
        if vm := at_rest(project, name):
            if vm.state in ("Destroyed", "Expunging"):
                project.api.change("expungeVirtualMachine", id=vm.id)
            else:
                project.api.change("destroyVirtualMachine", id=vm.id, expunge=True)

    project.api.repeating(attempt)


def remember(project: TenantProject, name: str, address: str) -> None:
    """Tags the network with a node's address, so that both outlive its VM."""

    def is_remembered() -> bool:
        return name in project.required_network().nodes

    if is_remembered():
        return
    tag, network = {"key": f"{marks.NODE_TAG}{name}", "value": address}, project.required_network()
    try:
        project.api.change("createTags", resourcetype="Network", resourceids=[network.id], tags=tag)
    except CloudStackError:
        # A killed run's job may have come first. Such a job names no object, so none can be waited for.
        if not is_remembered():
            raise


def forget(project: TenantProject, name: str) -> None:
    """Deletes the VM of a node that has left, its port, and last the tag that kept its address."""

    def remove_rest() -> None:
        if (network := project.network()) and name in network.nodes:
            if rule := project.talos_rule(name):
                project.api.change("deleteLoadBalancerRule", id=rule.id)
            tag = {"key": f"{marks.NODE_TAG}{name}"}
            project.api.change("deleteTags", resourcetype="Network", resourceids=[network.id], tags=tag)

    delete(project, name)
    project.api.repeating(remove_rest)
