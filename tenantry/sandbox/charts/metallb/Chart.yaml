apiVersion: v2
name: metallb
description: A stand-in, for the sandbox
version: 0.15.2
