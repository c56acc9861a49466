import errno
import fcntl
import os
import signal
import socket
import threading

import pytest

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.files import lock_folder


@pytest.fixture(params=["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def no_flock(request, monkeypatch):
    """As on Lustre without its flock option, and on NFS without its lock service."""

    def flock(*arguments):
        number = getattr(errno, request.param)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr("gns_kan.runtime.locks.SILENCE", 0.05)
    monkeypatch.setattr("gns_kan.runtime.locks.POLL", 0.01)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_without_flock_a_run_that_was_killed_on_another_host_frees_its_folder(
    tmp_path, monkeypatch, no_flock, short_silence
):
    if not (child := os.fork()):
        try:
            monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
            with lock_folder(tmp_path):
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    left = (tmp_path / ".lock").read_bytes()
    with lock_folder(tmp_path):
        assert (tmp_path / ".lock").read_bytes() != left
    assert not list(tmp_path.iterdir())


def test_without_flock_results_are_written_after_a_kill(tmp_path, no_flock, short_silence):
    from gns_kan.runtime.results import result_file

    (tmp_path / ".a.txt.lock").write_text("a dead run's token 17")
    with result_file(tmp_path / "a.txt", overwrite=False) as staged:
        staged.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_without_flock_a_run_that_is_alive_keeps_its_folder(tmp_path, monkeypatch, no_flock):
    monkeypatch.setattr("gns_kan.runtime.locks.HEARTBEAT", 0.02)
    with lock_folder(tmp_path):
        with pytest.raises(InputError, match="in use by another run"), lock_folder(tmp_path):
            pass
        assert (tmp_path / ".lock").exists()
    assert not list(tmp_path.iterdir())


def test_one_holder_at_a_time_though_each_removes_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("gns_kan.runtime.locks.POLL", 0)
    counter = tmp_path / "counter"
    counter.write_text("0")

    def add():
        for _ in range(100):
            with lock_folder(tmp_path, patience=60):
                counter.write_text(str(int(counter.read_text()) + 1))

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["400"]
