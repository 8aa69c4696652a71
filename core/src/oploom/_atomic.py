"""Replacing a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ._errors import OploomError


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """A path of the same name in a temporary folder, which replaces `path` if the context ends well.

    Files that are written beside it come along, and are in place before it is.
    """
    import tempfile  # slow to import, and `import oploom` does not need it

    try:
        with tempfile.TemporaryDirectory(prefix=".oploom-", dir=path.parent, ignore_cleanup_errors=True) as folder:
            (temporary := Path(folder, path.name)).touch()  # A name that cannot be stored fails before any work.
            temporary.unlink()
            yield temporary
            files = sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name)
            for file in files:
                if (target := path.parent / file.name).is_dir():
                    raise OploomError(f"cannot write {target}: it is a folder")
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
            for file in files:
                file.replace(path.parent / file.name)
    except OSError as error:
        raise OploomError(f"cannot write {path}: {error.strerror or error}") from None
