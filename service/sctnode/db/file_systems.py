"""Refusing the embedded database on a network file system, where SQLite's log and locks do not work."""

import re
from pathlib import Path

from sctnode.errors import SctnodeError

MOUNTS = Path("/proc/self/mounts")
NETWORK_TYPES = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "ceph", "glusterfs", "lustre", "gpfs", "beegfs", "afs", "ocfs2", "gfs2"}
    | {"sshfs", "ceph-fuse", "davfs", "s3fs", "gcsfuse", "rclone", "juicefs"}  # through FUSE
)


def require_local(database_file: Path) -> None:
    if (kind := _file_system_of(database_file.resolve())) in NETWORK_TYPES:
        raise SctnodeError(
            f"data_dir {database_file.parent} is on a network file system ({kind}), where the embedded database would "
            "be damaged. Move the folder to a local disk, or use Postgres with database_url."
        )


def _file_system_of(path: Path) -> str:
    """The type of the mount that holds the path. A later line of the table covers the earlier ones."""
    table = MOUNTS.read_text("utf-8", "surrogateescape") if MOUNTS.exists() else ""
    mounts = [line.split(" ")[1:3] for line in table.splitlines()]
    holding = [(_unescaped(folder), kind) for folder, kind in mounts if path.is_relative_to(_unescaped(folder))]
    _, kind = max(reversed(holding), key=lambda mount: len(mount[0]), default=("", ""))
    return kind.removeprefix("fuse.")


def _unescaped(folder: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), folder)
