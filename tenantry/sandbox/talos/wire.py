"""The messages of Talos's machine API."""

from typing import Any

from tenantry.sandbox.protobuf import message_classes

_PARTS = {
    "Empty": "",
    "Status": "code=1:int32 message=2",
    "Metadata": "hostname=1 error=2 status=3:Status",
    "Data": "metadata=1:Metadata bytes=2:bytes",
    "Release": "tag=1 os=5 arch=6",
    "Platform": "name=1 mode=2",
    "Health": "unknown=1:bool healthy=2:bool",
    "Event": "msg=1 state=2",
    "Events": "*events=1:Event",
    "Service": "id=1 state=2 events=3:Events health=4:Health",
    "Member": "id=2:uint64 hostname=3 *peer_urls=4 *client_urls=5 is_learner=6:bool",
    "Partition": "label=1 wipe=2:bool",
    # Of trustd.
    "SigningRequest": "csr=1:bytes",
    "Signed": "ca=1:bytes crt=2:bytes",
    # Of the resource API, which `talosctl get` uses.
    "ListRequest": "namespace=1 type=2",
    "Identity": "namespace=1 type=2 id=3 version=4 phase=6 *annotations=11:Entry",
    "Entry": "key=1 value=2",
    "Spec": "proto_spec=1:bytes yaml_spec=2",
    "Resource": "metadata=1:Identity spec=2:Spec",
    "Listed": "resource=1:Resource",
    "Definition": "resource_type=1 display_type=2 default_namespace=3 *all_aliases=5",
}
# Each method's request, and the item of its reply. A reply of None is a stream of Data.
_METHODS = {
    "ApplyConfiguration": ("data=1:bytes mode=4:int32 dry_run=5:bool", "mode=3:int32 mode_details=4"),
    "Bootstrap": ("recover_etcd=1:bool", ""),
    "EtcdForfeitLeadership": ("", ""),
    "EtcdLeaveCluster": ("", ""),
    "EtcdMemberList": ("", "*members=3:Member"),
    "EtcdRemoveMemberByID": ("member_id=1:uint64", ""),
    "EtcdRecover": ("metadata=1:Metadata bytes=2:bytes", ""),
    "EtcdSnapshot": ("", None),
    "ImagePull": ("namespace=1:int32 reference=2", ""),
    "Logs": ("namespace=1 id=2 tail_lines=5:int32", None),
    "Read": ("path=1", None),
    "Reboot": ("", ""),
    "Reset": ("graceful=1:bool reboot=2:bool *partitions=3:Partition", ""),
    "ServiceList": ("", "*services=2:Service"),
    "ServiceRestart": ("id=1", "resp=2"),
    "Upgrade": ("image=1 force=4:bool", "ack=2"),
    "Version": ("", "version=2:Release platform=3:Platform"),
}


def _classes() -> dict[str, Any]:
    messages = dict(_PARTS)
    for method, (request, item) in _METHODS.items():
        messages[f"{method}Request"] = request
        if item is not None:
            messages[f"{method}Item"] = f"metadata=1:Metadata {item}"
            messages[f"{method}Reply"] = f"*messages=1:{method}Item"
    return message_classes(messages)


MESSAGES = _classes()
METHODS = list(_METHODS)
