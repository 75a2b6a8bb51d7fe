import json
import os
import resource
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import psutil
import pytest
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import provider_pb2_grpc

from tenantry.automation.engine.run_folders import lives
from tenantry.automation.engine.warm import stub
from tenantry.automation.engine.warm.process import WarmProcess
from tenantry.toolchain import pins
from tests.support.site import eventually

RUNNERS_SECRET = "a-secret-of-another-site"
DESCRIBE = """
import json, os, sys, tempfile
print(json.dumps({
    "pid": os.getpid(), "parent": os.getppid(), "arguments": sys.argv[1:], "folder": os.getcwd(),
    "environment": dict(os.environ), "temporary": tempfile.gettempdir(), "modules": list(sys.modules),
}), flush=True)
"""
WAIT = DESCRIBE + "sys.exit(int(sys.stdin.readline()))"


@contextmanager
def warm_process():
    warm = WarmProcess()
    try:
        yield warm
    finally:
        warm.stop()


@contextmanager
def many_open_files():
    """Uses up the low descriptors, as the watches of a large fleet's controller do."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    with ExitStack() as files:
        files.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            files.enter_context(Path(os.devnull).open())
        yield


@pytest.fixture(scope="module")
def variables():
    with warm_process() as warm:
        with pytest.MonkeyPatch.context() as patch, many_open_files():
            patch.setenv("PROXMOX_VE_API_TOKEN", RUNNERS_SECRET)
            started = warm.ensure_started()
        yield started


@contextmanager
def python(variables, *arguments, through=(), **options):
    """Starts what Pulumi takes for Python."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*through, variables["PULUMI_PYTHON_CMD"], *arguments]
    with subprocess.Popen(command, env=variables, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def program(variables, folder, source, *arguments, **options):
    """Yields the stub, and what the program says of itself."""
    script = folder / "pulumi-language-python-exec"
    script.write_text(source)
    with python(variables, script, *arguments, cwd=folder, **options) as process:
        yield process, json.loads(process.stdout.readline())


def wait_until_forwarding(process):
    """Waits until the stub has set its handlers, which it does while the fork is beginning."""
    status = Path(f"/proc/{process.pid}/status")
    bit = 1 << (signal.SIGUSR1 - 1)
    eventually(lambda: int(status.read_text().partition("SigCgt:")[2].split()[0], 16) & bit)


def has_in_memory(pid, text):
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if rights.startswith("rw") and text.encode() in os.pread(memory.fileno(), end - start, start):
                return True
    return False


def test_a_program_has_its_imports_already_and_the_stubs_surroundings(variables, tmp_path):
    own = {**variables, "TMPDIR": str(tmp_path), "TOKEN": "é\n\udcff"}
    with program(own, tmp_path, WAIT, "--stack", "a b") as (process, seen):
        assert seen["pid"] != process.pid
        assert {"tenantry.components.program", "pulumi_proxmoxve", "pulumi_openstack"} <= {*seen["modules"]}
        assert seen["arguments"] == ["--stack", "a b"]
        assert seen["folder"] == seen["temporary"] == str(tmp_path)
        assert own.items() <= seen["environment"].items()
        assert "HOME" not in seen["environment"]
        process.communicate("32\n")
        assert process.returncode == 32


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [("", 0, ""), ("sys.exit('why')", 1, "why\n"), ("1 / 0", 1, "ZeroDivisionError: division by zero\n")],
)
def test_a_program_ends_as_it_would_in_a_new_python(variables, tmp_path, ending, code, message):
    with program(variables, tmp_path, f"{DESCRIBE}print('unflushed')\n{ending}") as (process, _):
        assert (process.stdout.read(), process.wait()) == ("unflushed\n", code)
        assert process.stderr.read().endswith(message)


def test_no_secret_of_the_runner_or_of_a_run_reaches_the_warm_process_or_the_next_run(variables, tmp_path):
    secret = "a-secret-of-the-first-run"
    with program({**variables, "TOKEN": secret}, tmp_path, WAIT) as (_, first):
        assert has_in_memory(first["pid"], secret)
        with program(variables, tmp_path, WAIT) as (_, second):
            assert first["parent"] == second["parent"]
            for pid in (second["pid"], second["parent"]):
                assert not has_in_memory(pid, secret) and not has_in_memory(pid, RUNNERS_SECRET)


def test_only_its_user_can_reach_the_socket(variables):
    folder = Path(variables[stub.FOLDER_VARIABLE])
    assert (folder / stub.SOCKET).is_socket()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_provider_is_served_by_a_fork_which_outlives_an_interrupt_and_an_abort(variables):
    with python(variables, *stub.PROVIDER, "127.0.0.1:1") as process:
        port = int(process.stdout.readline())
        assert psutil.Process(process.pid).net_connections("tcp") == []
        wait_until_forwarding(process)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGUSR1)
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            provider = provider_pb2_grpc.ResourceProviderStub(channel)
            assert provider.GetPluginInfo(Empty()).version == pins.OWN_PLUGIN
        process.kill()
        # The fork has the same pipe, so this returns only once that has ended too.
        assert process.stdout.read() == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_to_the_stub_reaches_the_fork(variables, tmp_path, number):
    handling = f"import signal, sys\nsignal.signal({number.value}, lambda number, _: sys.exit(number))"
    with program(variables, tmp_path, handling + WAIT) as (process, _):
        wait_until_forwarding(process)
        process.send_signal(number)
        assert process.wait() == number


@pytest.mark.parametrize("through", [(), ("sh", "-c", '"$@"; true', "-")], ids=["stub", "its parent"])
def test_a_kill_ends_the_fork_and_what_it_has_started(variables, tmp_path, through):
    source = "import subprocess\nsubprocess.Popen(['sleep', '600'])" + WAIT
    with program(variables, tmp_path, source, through=through) as (process, seen):
        fork = psutil.Process(seen["pid"])
        (child,) = fork.children()
        process.kill()
        eventually(lambda: not lives(fork) and not lives(child), 30)


def test_a_killed_fork_fails_its_stub(variables, tmp_path):
    with program(variables, tmp_path, WAIT) as (process, seen):
        os.kill(seen["pid"], signal.SIGKILL)
        assert process.wait() == 128 + signal.SIGKILL


def test_any_other_command_gets_a_new_python(variables):
    with python(variables, "-c", "import os; print(os.getpid())") as process:
        assert int(process.stdout.read()) == process.pid


def test_runs_outlive_a_killed_warm_process_and_the_next_gets_another(tmp_path):
    with warm_process() as warm:
        variables = warm.ensure_started()
        assert warm.ensure_started() == variables
        with program(variables, tmp_path, WAIT) as (under_way, seen):
            killed = psutil.Process(seen["parent"])
            killed.kill()
            eventually(lambda: not lives(killed))
            with program(variables, tmp_path, WAIT) as (process, seen):
                assert seen["pid"] == process.pid
            with program(warm.ensure_started(), tmp_path, WAIT) as (process, seen):
                assert seen["pid"] != process.pid
            under_way.communicate("7\n")
            assert under_way.returncode == 7
        assert not Path(variables[stub.FOLDER_VARIABLE]).exists()


@pytest.mark.parametrize("is_killed", [False, True])
def test_nothing_of_the_warm_process_outlives_the_runner(tmp_path, is_killed):
    source = (
        "from tenantry.automation.engine.warm.process import WARM_PROCESS\n"
        "print(bool(WARM_PROCESS.ensure_started()), flush=True); input()"
    )
    (temporary := tmp_path / ("too-long-for-a-socket-" * 5)).mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", source], env=env, **pipes) as runner:
        assert runner.stdout.readline() == "True\n"
        family = psutil.Process(runner.pid).children()
        if is_killed:
            runner.kill()
        runner.communicate("\n")
    eventually(lambda: not any(map(lives, family)) and not list(temporary.iterdir()), 60)
