"""What the resources that restore a backup share.

Pulumi stores nothing of an operation that is killed, so a restore has three steps, each stored before the
next begins. `Secrets` records the request. `EtcdWipe` wipes the members, once for each request. `Rollout`
starts etcd from the snapshot, and since it wipes nothing, it can be repeated whatever etcd's state is.
"""
