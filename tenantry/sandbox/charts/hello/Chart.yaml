apiVersion: v2
name: hello
description: A stand-in, for the sandbox
version: 1.0.0
