"""Model directories that last as long as an object, and travel inside a pickle."""

import os
import pathlib
import shutil
import tempfile
import weakref

from ._errors import ModelError


class Scratch:
    """A temporary directory. Unlike `tempfile`'s it goes quietly, and a forked process leaves it alone."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="oarlock-")
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def read(folder: str) -> dict[str, bytes]:
    """Every file under `folder`."""
    files = sorted(path for path in pathlib.Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(folder: str, files: dict[str, bytes]) -> None:
    """The reverse of `read`."""
    root = pathlib.Path(folder).resolve()
    for name, content in files.items():
        path = (root / name).resolve()
        if not path.is_relative_to(root):
            raise ModelError(f"the saved file {name!r} lies outside its model")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
