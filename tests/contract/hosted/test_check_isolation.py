"""`tenantry-hosted check-isolation`, against sockets that stand for a target behind a policy."""

import signal
import socket
import threading
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from tenantry.clients.hosted import isolation
from tenantry.hosted_programs.__main__ import main


@pytest.fixture(autouse=True)
def handler_put_back():
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def port():
    """Returns a function that makes a socket on the loopback address, which answers only if it listens."""
    with ExitStack() as stack:

        def make(*, listens):
            made = stack.enter_context(socket.socket())
            made.bind(("127.0.0.1", 0))
            if listens:
                made.listen(128)
            return made

        yield make


def check(allowed, forbidden, *more, api=None):
    # Never the values of a cluster in which the tests themselves run.
    variables = {
        "KUBERNETES_SERVICE_HOST": api and "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": api and str(api.getsockname()[1]),
    }
    ports = [f"--allowed-port={allowed.getsockname()[1]}", f"--forbidden-port={forbidden.getsockname()[1]}"]
    return CliRunner().invoke(main, ["check-isolation", *more, "--host=127.0.0.1", *ports], env=variables)


def test_it_passes_when_only_the_allowed_port_answers_on_the_first_host_that_is_up(port):
    result = check(port(listens=True), port(listens=False), "--host=127.0.0.2")

    assert result.exit_code == 0
    assert result.output.startswith("127.0.0.1 answers")


def test_a_forbidden_port_that_answers_fails_with_the_code_that_the_runner_knows(port):
    result = check(port(listens=True), port(listens=True), "--settle=0")

    assert result.exit_code == isolation.NOT_ENFORCED
    assert "NetworkPolicy is not enforced" in result.output


@pytest.mark.parametrize(("answers", "code"), [(True, isolation.REACHES_NODE), (False, 0)])
def test_a_plugin_that_exempts_the_pods_own_node_fails_with_a_code_of_its_own(port, answers, code):
    kubelet = "--node=127.0.0.1", f"--kubelet-port={port(listens=answers).getsockname()[1]}"

    result = check(port(listens=True), port(listens=False), "--settle=0", *kubelet)

    assert result.exit_code == code
    assert ("own node" in result.output) == answers


@pytest.mark.parametrize(("answers", "code"), [(True, isolation.REACHES_API), (False, 0)])
def test_a_rule_that_opens_the_management_api_fails_with_a_code_of_its_own(port, answers, code):
    result = check(port(listens=True), port(listens=False), "--settle=0", "--api", api=port(listens=answers))

    assert result.exit_code == code
    assert ("management cluster's API" in result.output) == answers


def test_an_api_whose_address_is_unknown_does_not_count_as_closed(port):
    result = check(port(listens=True), port(listens=False), "--api")

    assert result.exit_code == 2
    assert "KUBERNETES_SERVICE_HOST" in result.output


def test_a_target_that_is_down_proves_nothing(port):
    result = check(port(listens=False), port(listens=False), "--wait=0")

    assert result.exit_code == 4
    assert "does not answer" in result.output


def test_a_policy_that_takes_effect_late_is_waited_for(port):
    forbidden = port(listens=True)

    def shut_after_one_connection():
        forbidden.accept()[0].close()
        forbidden.shutdown(socket.SHUT_RDWR)

    policy = threading.Thread(target=shut_after_one_connection, daemon=True)
    policy.start()

    assert check(port(listens=True), forbidden, "--settle=60").exit_code == 0
    policy.join()


def test_it_handles_the_signal_that_a_containers_first_process_would_ignore(port):
    check(port(listens=True), port(listens=False))

    with pytest.raises(SystemExit, match="143"):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
