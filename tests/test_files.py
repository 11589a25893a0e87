"""Atomic writes and locks, with stand-ins for other systems and hosts."""

import errno
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import htsnet_jax
from htsnet_jax import files
from htsnet_jax.files import atomic_folder
from htsnet_jax.runs.folder import RunFolder
from tests.helpers import ROOT


def refuse_flock(monkeypatch, code):
    def no_flock(*_):
        raise OSError(code, "no flock")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_flock)


def test_without_flock_a_killed_job_s_lock_expires_and_a_live_one_s_holds(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(files, "_LEASE_S", 1.0)
    with files.lock_or_refuse(tmp_path / "lock", "busy"), ThreadPoolExecutor() as pool:
        left = {path: path.read_bytes() for path in tmp_path.glob(".*")}
        with pytest.raises(htsnet_jax.UserError, match="busy"):
            pool.submit(files.lock_or_refuse, tmp_path / "lock", "busy").result()
    for path, marker in left.items():
        path.write_bytes(marker.replace(socket.gethostname().encode(), b"another-node"))
    with files.lock_or_refuse(tmp_path / "lock", "busy"):
        assert left and RunFolder.find(tmp_path) is None


def test_leftover_partial_folders_are_cleared_but_not_those_in_use(tmp_path):
    (tmp_path / ".partial-0123456789ab").mkdir()
    (tmp_path / ".partial-0123456789ab/scores.csv").touch()
    (tmp_path / ".partial-ba9876543210").touch()
    with atomic_folder(tmp_path) as first:
        (first / "a").touch()
        with atomic_folder(tmp_path) as second:
            (second / "b").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_every_refusal_of_flock_leads_to_a_lease(tmp_path, monkeypatch, code):
    refuse_flock(monkeypatch, code)
    with files.lock_or_refuse(tmp_path / "lock", "busy"):
        assert (tmp_path / ".partial-lock.lock").exists()
        files.write_text(tmp_path / "a", "whole")
    assert (tmp_path / "a").read_text() == "whole"


def test_no_file_is_deleted_while_it_is_open(tmp_path, monkeypatch):
    """Windows refuses that."""
    unlink = os.unlink

    def as_on_windows(path, **options):
        if str(path) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", as_on_windows)
    files.write_text(tmp_path / "a", "whole")
    files.cached_folder(tmp_path / "b", lambda folder: (folder / "c").touch())
    assert (tmp_path / "b/c").exists() and not list(tmp_path.glob(".partial-*"))


def test_another_hosts_partial_folder_stays_until_it_is_a_day_old(tmp_path, monkeypatch):
    with atomic_folder(tmp_path / "new") as theirs:
        (theirs / "a").touch()
        with monkeypatch.context() as other_host:
            # There, no lock of this host shows, and none of its processes.
            other_host.setattr(socket, "gethostname", lambda: "another-node")
            other_host.setattr(pytest.importorskip("fcntl"), "flock", lambda *_: None)
            other_host.setattr(psutil, "pid_exists", lambda _: False)
            files.write_text(tmp_path / "b", "")
            assert (theirs / "a").exists()
            for path in (theirs, theirs / "a"):
                os.utime(path, (0, time.time() - 25 * 3600))
            files.write_text(tmp_path / "b", "")
            assert not theirs.exists()
        theirs.mkdir()


def test_a_killed_job_s_partial_folder_is_cleared_by_the_next_write(tmp_path):
    code = "import os, pathlib, sys; from htsnet_jax.files import atomic_folder\n"
    code += "with atomic_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, check=True)
    assert list(tmp_path.glob(".partial-*"))
    files.write_text(tmp_path / "a", "")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
