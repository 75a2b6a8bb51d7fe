apiVersion: v2
name: manifests
description: Objects that are written out in the fleet's files
version: 1.0.0
