"""Files packed in a model, such as its labels: a zip archive that follows the flatbuffer."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping

from acl_jax.core.errors import ModelError
from acl_jax.core.limits import MAX_PACKED_BYTES, MAX_PACKED_FILES

# The record that ends an archive: its mark, the size of the directory, and the length of the comment that follows.
_END_MARK = b"PK\x05\x06"
_END_RECORD = struct.Struct("<4s8xI4xH")
_MAX_COMMENT_BYTES = 2**16 - 1
_MAX_DIRECTORY_BYTES = MAX_PACKED_FILES * 1024
# What `zipfile` raises for a damaged, encrypted or unusual archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OverflowError, RuntimeError, ValueError)


def packed_files(file: bytes) -> Mapping[str, bytes]:
    """{name: contents}, in the archive's order; empty if there is none. Names are only keys, never paths to write."""
    directory_bytes = _directory_bytes(file)
    if directory_bytes is None:
        return {}
    if directory_bytes > _MAX_DIRECTORY_BYTES:
        raise ModelError(f"the model lists more packed files than the limit of {MAX_PACKED_FILES:,}")
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
            _check_members(members)
            # Asking for the stated size stops a member that inflates to more.
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except ModelError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"the files packed in the model are damaged: {error}") from None


def with_packed_files(flatbuffer: bytes, files: Mapping[str, bytes]) -> bytes:
    """The model followed by these files. They are not compressed, since devices map them straight from the file."""
    if not files:
        return flatbuffer
    stream = io.BytesIO(flatbuffer)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return stream.getvalue()


def _directory_bytes(data: bytes) -> int | None:
    """None unless the file ends as an archive does. The mark alone proves nothing, as weights can spell it."""
    start = data.rfind(_END_MARK, max(0, len(data) - _END_RECORD.size - _MAX_COMMENT_BYTES))
    if start < 0 or start + _END_RECORD.size > len(data):
        return None
    _, directory_bytes, comment_bytes = _END_RECORD.unpack_from(data, start)
    return directory_bytes if start + _END_RECORD.size + comment_bytes == len(data) else None


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_PACKED_FILES:
        raise ModelError(f"the model has {len(members):,} packed files; the limit is {MAX_PACKED_FILES:,}")
    if (size := sum(member.file_size for member in members)) > MAX_PACKED_BYTES:
        raise ModelError(f"the files packed in the model take {size:,} bytes; the limit is {MAX_PACKED_BYTES:,}")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError(f"the packed file {member.filename!r} must be stored or deflated")
