# A merge request's pipeline is the branch's own, so it gets no secret, and must never trigger one that has: it could
# pass on any variable. The preview runs on the default branch, and reads the merge request as data. Make the secrets
# protected variables, scoped to the environments below, and the runner tagged `tenantry` a protected one.
spec:
  # An input, since a new project lets nobody set a pipeline variable. Leave that so.
  inputs:
    merge_request:
      description: The number of a merge request to preview. With "none", the default branch is applied.
      default: none
      regex: ^(none|[0-9]+)$
---
variables:
  MERGE_REQUEST: $[[ inputs.merge_request ]]

default:
  before_script:
    - python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt

validate:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - .venv/bin/tenantry validate

# To start it: Build > Pipelines > New pipeline, on the default branch, with the request's number as its input.
preview:
  tags: [tenantry]
  environment: {name: preview, action: prepare}
  variables: {GIT_DEPTH: "0"}
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $MERGE_REQUEST =~ /^[0-9]+$/
  script:
    - git fetch --no-tags origin "refs/merge-requests/$MERGE_REQUEST/head"
    - .venv/bin/tenantry preview --base HEAD --head FETCH_HEAD --comment "$MERGE_REQUEST"

apply:
  tags: [tenantry]
  environment: {name: apply}
  resource_group: apply
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $MERGE_REQUEST == "none"
  script:
    # The newest commit, also when an old pipeline is repeated.
    - git fetch --no-tags origin "$CI_DEFAULT_BRANCH" && git checkout --quiet --detach FETCH_HEAD
    - .venv/bin/tenantry up --report
