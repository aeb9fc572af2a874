"""A user who is not root, has never run sfhdask, and can write only to a folder of their own."""

import contextlib
import json
import os
import pwd
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import sfhdask


class Newcomer:
    """For root, a user ID without an account. Anyone else stays who they are, in a new home."""

    def __init__(self, folder):
        self._folder = folder
        folder.chmod(0o755)
        self.home = folder / "home"
        self.home.mkdir()
        self._identity = {}
        if os.geteuid() == 0:
            uid = min(set(range(60_000, 65_000)) - {user.pw_uid for user in pwd.getpwall()})
            self._identity = {"user": uid, "group": uid, "extra_groups": []}
            os.chown(self.home, uid, uid)

        base = Path(sys.base_prefix).resolve()
        own_base = self._within_reach(base, "python")
        self._python = own_base / Path(sys.executable).resolve().relative_to(base)
        packages = Path(sysconfig.get_path("purelib")).resolve()
        if packages.is_relative_to(base):
            packages = own_base / packages.relative_to(base)
        source = self.lend(Path(sfhdask.__file__).parent, "source/sfhdask").parent
        self._environment = {
            "HOME": self.home,
            "TMPDIR": self.home,
            "PATH": os.defpath,
            "PYTHONPATH": f"{source}{os.pathsep}{self._within_reach(packages, 'packages')}",
            "JUPYTER_PATH": self._kernels(),
        }

    def lend(self, folder, name):
        """A copy of a folder, which this user may read."""
        copy = shutil.copytree(folder, self._folder / name)
        for path in copy.parent, copy, *copy.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        return copy

    def python(self, *arguments, **options):
        command = [self._python, *arguments]
        return subprocess.run(
            command, cwd=self.home, env=self._environment, **self._identity, **options
        )

    def _within_reach(self, folder, name):
        """An installation inside a folder that only root may enter is linked into ours."""
        if not self._identity or _is_public(folder):
            return folder
        return shutil.copytree(folder, self._folder / name, symlinks=True, copy_function=_link)

    def _kernels(self):
        """The installed kernel may name its Python by a path that is out of reach."""
        command = [str(self._python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        kernel = {"argv": command, "display_name": "Python 3", "language": "python"}
        path = self._folder / "jupyter/kernels/python3/kernel.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(kernel))
        return path.parents[2]


@contextlib.contextmanager
def arrival():
    """The folders of pytest are private, so a newcomer gets another."""
    usual = Path(tempfile.gettempdir()).resolve()
    with tempfile.TemporaryDirectory(dir=usual if _is_public(usual) else "/tmp") as folder:
        yield Newcomer(Path(folder))


def _is_public(folder):
    return all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)
