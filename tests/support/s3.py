"""A real S3 server on loopback."""

import json
import subprocess
from contextlib import contextmanager, suppress

import requests

from tenantry.toolchain import conda, pins
from tests.support.site import eventually, run

KEY, SECRET = "test-key", "test-secret-0123456789"


@contextmanager
def serving(folder, address, bucket):
    """Runs the server, and yields the variables with which Pulumi uses the bucket."""
    weed = conda.programs("tests", pins.TEST_PACKAGES, print) / "weed"
    folder.mkdir()
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = f"-ip={address} -ip.bind={address} -s3 -s3.config=s3.json -s3.port.iceberg=0 -dir=."
    small = "-master.volumeSizeLimitMB=64 -volume.max=20 -master.telemetry=false -master.peers=none"
    sockets = f"-filer.localSocket={folder}/filer -s3.localSocket={folder}/s3"
    # Its parts also talk through sockets in /tmp that are named by port alone, so each sandbox has its own.
    master = 11000 + 4 * int(address.split(".")[1])
    ports = f"-master.port={master} -volume.port={master + 1} -filer.port={master + 2}"
    sockets += f" {ports} -s3.port.grpc={master + 10003}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [weed, "server", *f"{options} {small} {sockets}".split()], cwd=folder, stdout=log, stderr=log
        ) as server,
    ):
        try:

            def answers():
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(requests.ConnectionError):
                    return requests.get(f"http://{address}:8333/status", timeout=30).ok

            eventually(answers)
            run(
                weed,
                "shell",
                f"-master={address}:{master}",
                given=f"s3.bucket.create -name {bucket}\n",
                cwd=folder,
            )
            yield {
                "PULUMI_BACKEND_URL": f"s3://{bucket}?endpoint={address}:8333&disableSSL=true&s3ForcePathStyle=true",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()
