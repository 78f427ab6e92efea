"""Whether a disk has room."""

import errno
import tempfile
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PROBE_BYTES = 2**20


def require_room(folder: Path | None = None) -> None:
    """Raise `OSError` unless a file can be written in a folder, by default the temporary one.

    An empty file fits on a full disk, and the count of free bytes knows nothing of quotas, so one is really written.
    """
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(PROBE_BYTES))
