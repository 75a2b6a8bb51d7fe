apiVersion: v2
name: cilium
description: A stand-in, for the sandbox
version: 1.18.4
