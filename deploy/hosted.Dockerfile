# Tenantry's own programs in a hosted control plane's pods: the image for `management.hosting.image`.
# From the repository's root: docker build --file deploy/hosted.Dockerfile --tag tenantry-hosted .

# Any image will do, if it has a shell, Python 3.11 or later and a pip that may install.
ARG BASE=docker.io/library/python:3.13-slim
# Keep it the same as `management.hosting.images.etcd`. Its etcdutl restores snapshots.
ARG ETCD=registry.k8s.io/etcd:v3.6.8

FROM $ETCD AS etcd

FROM $BASE
COPY --from=etcd /usr/local/bin/etcdutl /usr/local/bin/

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.txt click cryptography grpclib protobuf

# These pods face an untrusted tenant, so the rest of Tenantry stays out.
COPY tenantry/hosted_programs/*.py /opt/hosted/tenantry/hosted_programs/
ENV PYTHONPATH=/opt/hosted PYTHONUNBUFFERED=1
# The help imports every program, and so compiles what Python could not keep on a pod's read-only root.
RUN printf '#!/bin/sh\nexec python3 -m tenantry.hosted_programs "$@"\n' > /usr/local/bin/tenantry-hosted \
    && chmod 755 /usr/local/bin/tenantry-hosted \
    && tenantry-hosted --help \
    && chmod -R a+rX /opt/hosted

USER 65532:65532
ENTRYPOINT ["tenantry-hosted"]
