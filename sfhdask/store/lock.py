"""Keep two commands from writing one store, on any file system or object store.

Neither offers an atomic operation everywhere, so each command writes a claim of its own into
``STORE.lock/``, and holds the lock if it then finds no other. A dead command's claim is removed:
at once on its own machine, and elsewhere after it has gone a lease without being renewed.
"""

import contextlib
import itertools
import os
import random
import re
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

import psutil

from sfhdask.errors import SfhdaskError, SfhdaskWarning
from sfhdask.store.digest import digest
from sfhdask.store.location import filesystem, reaching

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 15
_CLAIM = re.compile(r"(?P<host>[\w.-]+)_(?P<space>\w{8})_(?P<pid>\d+)_(?P<born>\d+)_\w{32}")


@contextlib.contextmanager
def locked(url: str) -> Iterator[Lock]:
    with reaching(url):
        lock = Lock(url)
    try:
        with reaching(url):
            lock.acquire()
        yield lock
    finally:
        lock.release()


class Lock:
    def __init__(self, url: str) -> None:
        self.url = url
        self._fs, self._folder = filesystem(f"{url}.lock")
        host = re.sub(r"[^\w.-]", "-", socket.gethostname())
        process = f"{os.getpid()}_{int(psutil.Process().create_time())}"
        self._claim = f"{self._folder}/{host}_{_process_space()}_{process}_{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        for attempt in itertools.count():
            for claim in self._other_claims():
                self._remove_if_dead(claim)
            try:
                self._renew()
                if not self._other_claims():
                    break
                self._fs.rm_file(self._claim)
            except FileNotFoundError:  # a leaving command removed the folder, or there is no bucket
                if attempt > 2:
                    raise
            time.sleep(random.uniform(0, 0.2))  # two came at once, so let one go first
        self._renewer.start()

    def check(self) -> None:
        """Stop a command that was suspended for so long that another took its place."""
        if not self._fs.exists(self._claim):
            raise SfhdaskError(
                f"This command has lost its lock on {self.url}, so another may be writing there. "
                "When that one has ended, run the same command again."
            )

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with contextlib.suppress(Exception):  # a claim left behind is dead, and blocks nobody
            self._fs.rm_file(self._claim)
            if not self._fs.ls(self._folder):
                self._fs.rmdir(self._folder)

    def _renew(self) -> None:
        self._fs.pipe_file(self._claim, uuid.uuid4().hex.encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with contextlib.suppress(Exception):  # each object store fails in its own way
                self.check()
                self._renew()

    def _other_claims(self) -> list[str]:
        try:
            paths = self._fs.ls(self._folder, detail=False)
        except FileNotFoundError:
            return []
        return [p for p in paths if p != self._claim and _CLAIM.fullmatch(p.rsplit("/", 1)[1])]

    def _remove_if_dead(self, claim: str) -> None:
        owner = _CLAIM.fullmatch(claim.rsplit("/", 1)[1])
        assert owner
        with contextlib.suppress(FileNotFoundError):  # released meanwhile
            alive = _is_running(owner)
            if alive or (alive is None and self._is_renewed(claim, owner["host"])):
                raise SfhdaskError(
                    f"Another sfhdask command (process {owner['pid']} on {owner['host']}) is "
                    f"writing {self.url}. Wait for it, or choose another output."
                )
            self._fs.rm_file(claim)

    def _is_renewed(self, claim: str, host: str) -> bool:
        """Watch the contents and not the dates, since machines' clocks differ."""
        warnings.warn(
            f"A command on {host} locked {self.url}. "
            f"Watching for up to {LEASE_SECONDS:.0f} s whether it is still running.",
            SfhdaskWarning,
            stacklevel=1,
        )
        before = self._fs.cat_file(claim)
        for _ in range(_RENEWALS_PER_LEASE):
            time.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE)
            if self._fs.cat_file(claim) != before:
                return True
        return False


def _is_running(owner: re.Match[str]) -> bool | None:
    """Whether the process that made a claim still runs, or None if this machine cannot tell."""
    if owner["space"] != _process_space():
        return None
    try:
        process = psutil.Process(int(owner["pid"]))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return int(process.create_time()) == int(owner["born"]) or None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _process_space() -> str:
    """Equal for commands that see each other's process IDs: same user, machine and container."""
    namespace = Path("/proc/self/ns/pid").resolve().name
    identity = socket.gethostname(), namespace, psutil.Process().username()
    return digest(repr(identity).encode())[:8]
