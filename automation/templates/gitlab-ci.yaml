# A merge request's pipeline is the branch's own, so it gets no secret. It only asks for a pipeline of the default
# branch, which reads the merge request as data. Make the secrets protected variables, scoped to the environments
# below, and the runner tagged `tenantry` a protected one.
default:
  before_script:
    - python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt

validate:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - .venv/bin/tenantry validate

# For someone who may run pipelines on the default branch, with MERGE_REQUEST set to the request's number.
ask-for-preview:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  inherit:
    default: false
  variables:
    MERGE_REQUEST: $CI_MERGE_REQUEST_IID
  trigger:
    project: $CI_PROJECT_PATH
    branch: $CI_DEFAULT_BRANCH
    strategy: depend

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
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $MERGE_REQUEST == null
  script:
    # The newest commit, also when an old pipeline is repeated.
    - git fetch --no-tags origin "$CI_DEFAULT_BRANCH" && git checkout --quiet --detach FETCH_HEAD
    - .venv/bin/tenantry up --report
