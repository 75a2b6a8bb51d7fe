# From the repository's root: docker build --file deploy/Dockerfile --tag tenantry .
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home tenantry

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.txt /source

USER 1000
WORKDIR /home/tenantry
RUN tenantry tools

# Pulumi's plugins can outlive their parent, and something has to reap them.
ENTRYPOINT ["tini", "--", "tenantry"]
CMD ["run"]
