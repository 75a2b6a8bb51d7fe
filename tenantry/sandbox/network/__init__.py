"""A cluster's network: pods' addresses, Services, their names, NetworkPolicies and the load balancer."""
