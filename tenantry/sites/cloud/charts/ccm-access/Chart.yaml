apiVersion: v2
name: ccm-access
description: What the CCM may do in the tenant's cluster
version: 1.1.0
