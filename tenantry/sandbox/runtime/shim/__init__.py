"""The process that holds a pod's namespaces. It imports little, since each pod starts one."""
