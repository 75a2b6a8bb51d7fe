apiVersion: v2
name: tenantry
description: Tenantry's controller, in the management cluster
version: 0.1.1
