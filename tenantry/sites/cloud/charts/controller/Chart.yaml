apiVersion: v2
name: controller
description: A cloud's CCM or CSI controller of one tenant, run in the management cluster
version: 1.2.0
