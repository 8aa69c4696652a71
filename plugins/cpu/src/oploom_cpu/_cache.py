"""Object code on disk, so that a new process need not compile again.

An entry's name is a hash of all that went into it, so it cannot be stale. It starts with a hash of its name and
content, and appears by a rename, so there is no lock and a damaged one is never loaded. Any fault costs a recompile.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

import oploom as ol

_DEFAULT_MEGABYTES = 256
_CHECK_BYTES = hashlib.sha256().digest_size
_BLOCK = 4096  # what a file takes on disk, at least
_SUFFIX = ".kernel"


def folder() -> Path:
    return Path(os.environ.get("OPLOOM_CACHE_DIR") or platformdirs.user_cache_dir("oploom")) / "cpu"


def _limit() -> int:
    text = os.environ.get("OPLOOM_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ol.OploomError(f"OPLOOM_CACHE_MB must be a whole number of megabytes, or 0 for no cache; got {text!r}")
    return int(text) << 20


def _check(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    if not _limit():
        return None
    path = folder() / (key + _SUFFIX)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used go first.
    code = entry[_CHECK_BYTES:]
    return code if entry[:_CHECK_BYTES] == _check(key, code) else None


def write(entries: dict[str, bytes]) -> None:
    if not entries or not _limit():
        return
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        for key, code in entries.items():
            temporary = folder() / f"{os.urandom(8).hex()}{_SUFFIX}"  # If it is left behind, it ages out.
            temporary.write_bytes(_check(key, code) + code)
            temporary.replace(folder() / (key + _SUFFIX))
        # Listing a full cache is slow, so it happens about once for each 64th of the limit that is written.
        written = sum(len(code) + _BLOCK for code in entries.values())
        if int.from_bytes(os.urandom(8)) % _limit() < 64 * written:
            _trim()


def _trim() -> None:
    files = []
    for path in folder().glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            files.append((status.st_mtime, status.st_size + -status.st_size % _BLOCK, path))
    room = _limit() * 7 // 8
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)
