"""A small web server, in whichever cluster its provider leads to."""

import pulumi
from pulumi_kubernetes.apps.v1 import Deployment


class Greeter(pulumi.ComponentResource):
    def __init__(self, name: str, greeting: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__("shop:index:Greeter", name, opts=opts)
        labels = {"app": "greeter"}
        Deployment(
            name,
            metadata={"name": "greeter"},
            spec={
                "selector": {"match_labels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "containers": [
                            {"name": "web", "image": "hashicorp/http-echo:1.0", "args": [f"-text={greeting}"]}
                        ]
                    },
                },
            },
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({})
