"""Processes that may not look into each other's /proc folders, and users who must stay apart all the same."""

import errno
import json
import multiprocessing
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import onecopy
from helpers.processes import run_python, run_script
from helpers.sample_data import records
from onecopy._os import namespaces, syscalls
from onecopy._shm.backends import catalog, memfd, peers

SCRIPTS = Path(__file__).with_name("scripts")

AS_APPTAINER = "unshare", "--map-user=1000", "--map-group=1000"
AS_FAKEROOT = "unshare", "--map-root-user"
# Root may read any process, so this one gives that up.
WITHOUT_PRIVILEGES = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()
UNDUMPABLE = *WITHOUT_PRIVILEGES, "env", "UNDUMPABLE=1"
STRANGER = 54321

# Any process in a container warns of the holders that these make unreachable.
pytestmark = pytest.mark.alone

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def start_rank(tmp_path, in_namespace):
    in_namespace("true")
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n')
    with ExitStack() as stack:

        def start(*launcher):
            command = [*launcher, sys.executable, SCRIPTS / "rank.py", tmp_path]
            rank = stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True))
            stack.callback(rank.kill)
            return rank

        yield start


def report_of(rank):
    line = rank.stdout.readline()
    assert line, rank.stderr.read()
    return json.loads(line)


@pytest.mark.parametrize("launcher", [AS_APPTAINER, AS_FAKEROOT, UNDUMPABLE], ids=" ".join)
def test_ranks_meet_and_so_does_a_late_one_after_the_builder_is_killed(start_rank, launcher):
    ranks = [start_rank(*launcher) for _ in range(3)]
    (builder,), (loaded,), _ = map(set, zip(*map(report_of, ranks), strict=True))
    os.kill(builder, signal.SIGKILL)
    assert report_of(start_rank(*launcher)) == [builder, loaded, 4]


@pytest.mark.memfd
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((), AS_APPTAINER),
        (AS_APPTAINER, ()),
        ((), (*AS_APPTAINER, *AS_FAKEROOT)),
        pytest.param((), ("unshare", "--net"), marks=needs_root),
    ],
    ids=["host first", "container first", "nested", "another network"],
)
def test_the_host_and_a_container_meet(start_rank, first, second):
    builder, loaded, _ = report_of(start_rank(*first))
    assert report_of(start_rank(*second)) == [builder, loaded, 2]


@pytest.mark.memfd
def test_a_stopped_holder_is_not_waited_for_and_that_is_said(start_rank):
    stopped = start_rank(*AS_APPTAINER)
    report_of(stopped)
    stopped.send_signal(signal.SIGSTOP)
    late = start_rank(*AS_APPTAINER)
    assert report_of(late)[0] == late.pid
    assert "it is stopped" in late.communicate()[1]


@pytest.mark.memfd
def test_ranks_that_cannot_tell_users_apart_stay_apart_and_say_so(start_rank):
    report_of(start_rank("unshare", "--user"))
    late = start_rank("unshare", "--user")
    assert report_of(late)[0] == late.pid
    assert "does not map its user" in late.communicate()[1]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_process_that_is_not_dumpable_and_its_children(method):
    said = run_python(
        SCRIPTS / "undumpable_parent.py", method, launcher=[*WITHOUT_PRIVILEGES, sys.executable], timeout=60
    )
    assert said == "7.0 True 3145727 [2999]\n"


def test_a_handle_reaches_a_child_in_a_container(tmp_path, in_namespace):
    in_namespace("true")
    script = """
        import subprocess, sys, onecopy
        from multiprocessing.reduction import ForkingPickler
        message = ForkingPickler.dumps(rows := onecopy.share([1, 2, 3]))
        child = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[-1])"
        subprocess.run([*sys.argv[1:], sys.executable, "-c", child], input=bytes(message), check=True)
    """
    assert run_script(tmp_path, script, *AS_APPTAINER) == "3\n"


def test_a_daemon_that_closes_all_descriptors_keeps_its_files_whole(tmp_path):
    assert run_python(SCRIPTS / "closes_descriptors.py", tmp_path) == "{''} 2999\n" * 2


def own_peer():
    (peer,) = (peer for peer in peers.listed() if peer.pid == os.getpid())
    return peer


def request(peer, fd):
    """Without the checks that onecopy's own client makes."""
    with socket.socket(socket.AF_UNIX) as endpoint:
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        endpoint.connect(peer.address)
        with suppress(BrokenPipeError):
            endpoint.send(struct.pack("i", fd))
        answer, control, _, _ = endpoint.recvmsg(4, 256)
    fds = [struct.unpack("i", data)[0] for _, kind, data in control if kind == socket.SCM_RIGHTS]
    for received in fds:
        os.close(received)
    return struct.unpack("i", answer)[0], len(fds)


@pytest.mark.memfd
def test_only_onecopys_own_files_are_handed_out(tmp_path):
    rows = onecopy.once(records, 3000)
    assert request(own_peer(), rows._handle().origin.segment.fd) == (0, 1)
    with open(tmp_path / "secret", "w") as file:
        for fd in file.fileno(), -1, 2**31 - 1:
            assert request(own_peer(), fd) == (errno.ENOENT, 0)


@needs_root
@pytest.mark.memfd
def test_another_user_is_handed_nothing():
    rows = onecopy.once(records, 3000)
    with multiprocessing.get_context("fork").Pool(1, os.setuid, (STRANGER,)) as stranger:
        assert stranger.apply(request, (own_peer(), rows._handle().origin.segment.fd)) == (errno.EACCES, 0)


def impersonate(names, connection):
    """Offers files with these names in the victim's name, and hands them to anyone who asks."""
    os.setuid(STRANGER)
    namespaces.outer_user = lambda: 0
    for name in names:
        fd = syscalls.memfd_create(name)
        os.write(fd, b"planted")
        memfd.Memfd(fd, name).seal()
    with socket.socket(socket.AF_UNIX) as listener:
        # With a process that seems hidden, so that only the check of the connection stands in its way.
        listener.bind(f"\0{namespaces.socket_prefix()}peer-0-9999999-{catalog._listing.file.fd}-forged")
        listener.listen()
        connection.send("ready")
        while True:
            with listener.accept()[0] as client:
                if asked := client.recv(4):
                    socket.send_fds(client, [bytes(4)], struct.unpack("i", asked))


@needs_root
@pytest.mark.memfd
@pytest.mark.parametrize("launcher", [(), AS_APPTAINER], ids=["root", "in a container"])
def test_another_user_cannot_plant_a_result(start_rank, launcher):
    honest = start_rank(*launcher)
    report_of(honest)
    names = [name for pid, _, name in peers.holding("onecopy-result-") if pid == honest.pid]
    honest.communicate()
    assert len(names) == 3
    receiver, sender = multiprocessing.Pipe(False)
    forger = multiprocessing.get_context("fork").Process(target=impersonate, args=(names, sender))
    forger.start()
    try:
        receiver.recv()
        victim = start_rank(*launcher)
        builder, loaded, _ = report_of(victim)
        assert builder == victim.pid
        assert loaded not in names
    finally:
        forger.kill()
        forger.join()


@pytest.mark.memfd
def test_looking_for_a_result_reads_no_other_descriptors(tmp_path):
    """Neither those of unrelated processes, nor the other ones of a process that uses onecopy."""
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n')
    assert run_python(SCRIPTS / "count_proc_reads.py", tmp_path / "rows.jsonl") == "1\n"
