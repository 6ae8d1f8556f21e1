"""Writing a file so that it is either complete or untouched."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from emkit.data.disk import scratch
from emkit.errors import InputError

_HEAD_BYTES = 4096
_PLACEHOLDER_BYTES = 16


def is_stream(path: Path) -> bool:
    """Such as /dev/null, which is written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def require_writable(path: Path) -> None:
    """Renaming, as `replacing` does it, would pay no heed to a file's own protection."""
    if is_stream(path):
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder", str(path))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "its folder is read-only", str(path))
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")


def require_replaceable(path: Path, kind: str, is_of_kind: Callable[[bytes], bool]) -> None:
    """A slip in a name must not cost a file of data. `is_of_kind` tells an earlier output by its first bytes."""
    require_writable(path)
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        is_placeholder = len(head) <= _PLACEHOLDER_BYTES and len(head.splitlines()) < 2
        if not (is_placeholder or is_of_kind(head)):
            raise InputError(f"{path} exists and is not {kind}. Choose another name, or delete it.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a private scratch path, which takes the place of `path` only if the block succeeds."""
    require_writable(Path(path))
    target = Path(path).resolve()
    draft = target.with_name(f".emkit-{secrets.token_hex(6)}{target.suffix}")
    try:
        if is_stream(Path(path)):
            yield Path(path)
            return
        scratch.track(draft)
        final = target.stat() if target.exists() else _status_of_new_file(draft)
        draft.touch(0o600, exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        _give_rights(draft, final)
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        scratch.remove(draft)


def _status_of_new_file(path: Path) -> os.stat_result:
    """The umask cannot be read without changing it for every thread."""
    path.touch(exist_ok=False)
    status = path.stat()
    path.unlink()
    return status


def _give_rights(path: Path, like: os.stat_result) -> None:
    mode = stat.S_IMODE(like.st_mode)
    if path.stat().st_gid != like.st_gid:
        try:
            os.chown(path, -1, like.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # Those rights were another group's.
    with suppress(PermissionError):  # Some file systems have no modes.
        path.chmod(mode)
