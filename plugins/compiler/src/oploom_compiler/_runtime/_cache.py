"""Compiled code on disk, so that a new process need not compile again.

An entry's name is a hash of all that went into it, so it cannot be stale. It starts with a hash of its name and
content, and appears by a rename, so there is no lock and a damaged one is never loaded. Any fault costs a recompile.
"""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import platformdirs

import oploom as ol

_DEFAULT_MEGABYTES = 256
_CHECK_BYTES = hashlib.sha256().digest_size
_BLOCK = 4096  # what a file takes on disk, at least
_SUFFIX = ".kernel"


class KernelCache:
    """One device's folder in `OPLOOM_CACHE_DIR`, of up to `OPLOOM_CACHE_MB`.

    A key is any text that holds all that decides the code: its source, the compiler's version and its options.
    """

    def __init__(self, device: str) -> None:
        self._folder = Path(os.environ.get("OPLOOM_CACHE_DIR") or platformdirs.user_cache_dir("oploom"), device)
        text = os.environ.get("OPLOOM_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
        if not text.isdecimal():
            raise ol.OploomError(
                f"OPLOOM_CACHE_MB must be a whole number of megabytes, or 0 for no cache; got {text!r}"
            )
        self._limit = int(text) << 20

    def read(self, key: str) -> bytes | None:
        """The code that was written under this key, if it is still there and whole."""
        if not self._limit:
            return None
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The least recently used go first.
        code = entry[_CHECK_BYTES:]
        return code if entry[:_CHECK_BYTES] == _check(path, code) else None

    def write(self, entries: Mapping[str, bytes]) -> None:
        """Keep code by key, as far as the disk allows."""
        if not entries or not self._limit:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for key, code in entries.items():
                path = self._path(key)
                temporary = path.with_stem(os.urandom(8).hex())  # If it is left behind, it ages out.
                temporary.write_bytes(_check(path, code) + code)
                temporary.replace(path)
            # Listing a full cache is slow, so it happens about once for each 64th of the limit that is written.
            written = sum(len(code) + _BLOCK for code in entries.values())
            if int.from_bytes(os.urandom(8)) % self._limit < 64 * written:
                self._trim()

    def _path(self, key: str) -> Path:
        return self._folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def _trim(self) -> None:
        files = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = path.stat()
                files.append((status.st_mtime, status.st_size + -status.st_size % _BLOCK, path))
        room = self._limit * 7 // 8
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)


def _check(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + code).digest()
