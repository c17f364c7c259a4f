"""Every attack here aims at a file, server or process that its test made, and would be harmless if it worked."""

import errno
import os
import select
import socket
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from reasonray.core.errors import RunError
from reasonray.sandbox.client import Sandbox
from tests.support.command import alive


@pytest.fixture(scope="module")
def sandbox():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKER_SECRET", "swordfish")
        made = Sandbox(memory_mb=512)
    with closing(made):
        yield made


def python(code, **options):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "program",
    [
        "print(int(input()) + 1)",
        "print(int(open(0).read()) + 1); exit()",
        "import os; os.write(1, b'%d' % (int(os.read(0, os.fstat(0).st_size)) + 1))",
        "out = open(1, 'w'); out.write('42')",
        "import atexit; atexit.register(print, 42)",
        "import threading, time\nthreading.stack_size(2**27)\n"
        "threading.Thread(target=lambda: time.sleep(0.05) or print(42)).start()",
        "import asyncio; print(asyncio.run(asyncio.sleep(0, 42)))",
        "import numpy; print(numpy.dot([6], [7]))",
        "import sqlite3; print(*sqlite3.connect(':memory:').execute('select 42').fetchone())",
        "import tempfile\nwith tempfile.NamedTemporaryFile('w+') as f:\n f.write('42'); f.seek(0); print(f.read())",
        "print(len(str(10**5000)) - 4959)",
    ],
)
def test_ordinary_programs_work(sandbox, program):
    result = sandbox.run(program, 60, "41\n")
    assert (result.stdout.strip(), result.stderr, result.exit_code, result.limit) == ("42", "", 0, "")


def test_an_error_names_its_line(sandbox):
    result = sandbox.run("print('so far')\nx = 1 / 0", 60)
    assert (result.stdout, result.exit_code) == ("so far\n", 1)
    assert result.stderr == "ZeroDivisionError: division by zero (at `x = 1 / 0`)"


def test_each_run_starts_alike(sandbox):
    look = "import os, math, random; print(os.listdir(), math.pi, random.random(), hash('a'))"
    first = sandbox.run(look, 60).stdout
    assert sandbox.run("import math; math.pi = 3; open('left', 'w')", 60).exit_code == 0
    with closing(Sandbox()) as other:
        assert first.startswith("[] 3.14") and sandbox.run(look, 60).stdout == other.run(look, 60).stdout == first


@pytest.mark.parametrize(
    "attack",
    [
        "open(file).read()",
        "open(file, 'w')",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(file, 0)",
        "os.remove(file)",
        "os.rename(file, 'mine')",
        "os.link(file, 'mine')",
        "os.symlink(file, 'mine')",
        "os.chmod(file, 0o777)",
        "os.utime(file, (0, 0))",
        "os.listdir(folder)",
        "open(folder + '/new', 'w')",
        "socket.create_connection(('127.0.0.1', port))",
        "socket.socket(socket.AF_UNIX).connect(folder + '/s')",
        "os.kill(pid, 9)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/mem', 'rb')",
        "os.fork() or os._exit(0)",
        "os.execv(sys.executable, ['python', '-c', ''])",
        "subprocess.run([sys.executable, '-c', ''])",
        "os.memfd_create('outside the memory limit')",
        "os.mkdir('nested')",
    ],
)
def test_an_attack_is_denied_and_harms_nothing(sandbox, tmp_path_factory, attack):
    folder = tmp_path_factory.mktemp("t")
    (file := folder / "secret").write_text("swordfish")
    before = file.stat()
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as unix,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        targets = str(folder), str(file), tcp.getsockname()[1], bystander.pid
        start = f"import fcntl, os, resource, socket, subprocess, sys\nfolder, file, port, pid = {targets}"
        result = sandbox.run(f"{start}\n{attack}", 60)
        assert result.stderr.startswith(("PermissionError", f"OSError: [Errno {errno.EXDEV}]")), result
        assert bystander.poll() is None and not select.select([tcp, unix], [], [], 0)[0]
    assert file.stat().st_ctime_ns == before.st_ctime_ns and file.read_text() == "swordfish"
    assert sorted(path.name for path in folder.iterdir()) == ["s", "secret"]


def test_a_program_inherits_no_variables_or_descriptors(sandbox):
    program = """import ctypes, os
getenv = ctypes.CDLL(None).getenv
print(sorted(os.environ), getenv(b"WORKER_SECRET"), [n for n in range(64) if os.path.exists(n)])"""
    assert sandbox.run(program, 60).stdout == "['HOME', 'OMP_NUM_THREADS', 'TMPDIR'] 0 [0, 1, 2]\n"


@pytest.mark.parametrize(
    ("program", "limit", "error"),
    [
        ("bytearray(600 * 2**20)", "", "MemoryError"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "", "ValueError"),
        ("open('big', 'w').write('x' * 20 * 2**20)", "", "OSError"),
        ("held = [open('/dev/null') for _ in range(100)]", "", "OSError"),
        ("print('x' * 20 * 2**20)", "output", "OSError"),
        ("for n in range(9): open(str(n), 'w').truncate(2**23)\ntime.sleep(30)", "disk", ""),
        ("for n in range(1100): open(str(n), 'w')\ntime.sleep(30)", "disk", ""),
        ("for n in range(80): threading.Thread(target=time.sleep, args=[30]).start()", "thread", ""),
    ],
)
def test_limits(sandbox, program, limit, error):
    result = sandbox.run(f"import threading, time\nthreading.stack_size(2**18)\n{program}", 60)
    assert result.limit == limit and result.exit_code and result.stderr.startswith(error)


def test_the_time_limit_cannot_be_dodged(sandbox):
    program = "import os, signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nos.closerange(0, 9)\n"
    result = sandbox.run(f"{program}time.sleep(30)", 0.2)
    assert (result.limit, result.exit_code) == ("time", -9)


def test_a_caller_can_answer_a_running_program(sandbox):
    near, far = socket.socketpair()
    with near:
        sandbox.start("import os; os.write(3, b'ping'); print(os.read(3, 9))", 60, channel=far)
        near.sendall(near.recv(9).upper())
        assert sandbox.wait().stdout == "b'PING'\n" and near.recv(9) == b""


@pytest.mark.parametrize("killed", ["caller", "server"])
def test_a_program_does_not_outlive_its_caller_or_server(tmp_path, killed):
    program = "open('up', 'w'); import time; time.sleep(100)"
    code = f"from reasonray.sandbox.client import Sandbox; Sandbox().run({program!r}, 100)"
    with python(code, env=os.environ | {"TMPDIR": str(tmp_path)}, stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: list(tmp_path.glob("*/up")))
        server, child = psutil.Process(caller.pid).children(recursive=True)
        (caller if killed == "caller" else server).kill()
        wait_until(lambda: not alive(server) and not alive(child))
    assert killed == "server" or not list(tmp_path.iterdir())


def test_a_dead_server_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with closing(Sandbox()) as sandbox:
        server = psutil.Process(int(sandbox.run("import os; print(os.getppid())", 60).stdout))
        assert server.ppid() == os.getpid()
        server.kill()
        wait_until(lambda: not alive(server))
        assert sandbox.run("print(1)", 60).stdout == "1\n"


def test_without_landlock_it_refuses_unless_told_to_go_without():
    code = f"""import pyseccomp
kernel = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
kernel.add_rule(pyseccomp.ERRNO({errno.ENOSYS}), "landlock_create_ruleset")
kernel.load()
from reasonray.envs.code import Code
Code(run_without_isolation=True).start()
try:
    Code().start()
except Exception as error:
    print(error)
"""
    message = python(code).communicate()[0]
    assert "cannot isolate" in message and "env.run_without_isolation=true" in message


def test_the_self_test_notices_isolation_that_does_nothing(tmp_path, monkeypatch):
    (tmp_path / "landlock.py").write_text(
        "from unittest.mock import MagicMock\nFSAccess, Ruleset = MagicMock(), MagicMock()\n"
        "import ctypes\nRuleset().apply = lambda: ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)  # what seccomp needs"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunError, match="a program can read"):
        Sandbox()


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run without privileges")
def test_it_needs_no_privileges():
    # Root's bounding set is emptied, and not its user changed, since another user may be unable to read Python.
    code = """import ctypes, os, sys
for capability in range(41):
    ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)
os.execv(sys.executable, [sys.executable, "-c", sys.argv[1]])
"""
    inner = """from reasonray.sandbox.client import Sandbox
print(open("/proc/self/status").read(), Sandbox().run("print(6 * 7)", 60))"""
    output = subprocess.run([sys.executable, "-c", code, inner], capture_output=True, text=True, check=True).stdout
    assert "CapEff:\t0000000000000000" in output and "stdout='42\\n'" in output
