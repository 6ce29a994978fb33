"""The file: a NumPy .npz archive of arrays and one strict JSON header. Nothing in it is pickled."""

import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from memarkov.aliases import Array, UserValue
from memarkov.results.findings import Snapshot
from memarkov.results.saving.checking import checked
from memarkov.results.saving.encoding import encode
from memarkov.results.saving.migration import current_content
from memarkov.results.saving.snapshots import results_record, snapshot_from
from memarkov.version import VERSION

FORMAT_VERSION = 2


def to_bytes(snapshot: Snapshot) -> bytes:
    """The whole file, in the current format."""
    # Refusing now is better than writing a file that will not open.
    record = checked(results_record(snapshot))
    arrays: list[Array] = []
    header = {
        "format": "memarkov",
        "format_version": FORMAT_VERSION,
        "written_by": VERSION,
        "content": encode(record, arrays),
    }
    text = json.dumps(header, allow_nan=False)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *arrays, header=np.frombuffer(text.encode(), dtype=np.uint8))
    return buffer.getvalue()


def write(snapshot: Snapshot, target: UserValue) -> None:
    """Write to a binary file or a path. A file at that path is replaced whole or not at all."""
    data = to_bytes(snapshot)
    if hasattr(target, "write"):
        target.write(data)
        return
    path = Path(os.fsdecode(target))
    if path.exists() and not path.is_file():
        # A pipe or a device has no content to lose, and must stay what it is.
        path.write_bytes(data)
    else:
        # A symbolic link stays a link, and the file behind it is replaced.
        _replace(Path(os.path.realpath(path)), data)


def _replace(path: Path, data: bytes) -> None:
    exists = path.exists()
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only, so it was not replaced.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    # A rename is atomic only within one file system, so the draft goes in the same folder.
    draft = path.with_name(f".memarkov-{uuid.uuid4().hex}.tmp")
    try:
        # The old file may be private, so nobody else can open the draft until it has the same access.
        mode = 0o600 if exists else 0o666
        draft.touch(mode=mode, exist_ok=False)
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if exists:
            _copy_access(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    """Give a file another's permissions, and its group and owner as far as this user may."""
    wanted = old.stat()
    actual = new.stat()
    if (wanted.st_uid, wanted.st_gid) != (actual.st_uid, actual.st_gid):
        with suppress(PermissionError):
            os.chown(new, -1, wanted.st_gid)
            os.chown(new, wanted.st_uid, -1)
    shutil.copymode(old, new)


@contextmanager
def explaining_damage() -> Iterator[None]:
    """One message for every failure to make sense of a file. Damage can raise nearly any type of error."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"This is not a whole file written by results.save(). ({cause})") from error


def read(source: UserValue) -> Snapshot:
    """The snapshot in a binary file or at a path, of this format version or any earlier one."""
    if not hasattr(source, "read"):
        # A file that is absent or forbidden is not damaged, so it keeps its own error.
        with open(os.fspath(source), "rb") as file:
            return read(file)
    with explaining_damage():
        arrays = _read_arrays(source)
        header = json.loads(arrays["header"].tobytes())
        version = header["format_version"]
        writer = header["written_by"]
        if header["format"] != "memarkov" or type(version) is not int or version < 1:
            raise ValueError("The header names no format of memarkov's.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The file has format version {version}, written by memarkov {writer}. Upgrade memarkov to open it."
        )
    with explaining_damage():
        content = current_content(header["content"], arrays, version)
        return snapshot_from(checked(content))


def _read_arrays(file: IO[bytes]) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            # The checksum is tested at a member's end, which np.load does not reach if the array's shape is damaged.
            member = io.BytesIO(archive.read(name))
            arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays
