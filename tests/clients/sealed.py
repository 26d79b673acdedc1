"""Run inside new user, mount and network namespaces: serves with no network and nothing writable.

Standard input holds a shell command and requests. Standard output gets each reply.
"""

import ctypes
import errno
import fcntl
import json
import os
import socket
import struct
import sys
import tempfile
from pathlib import Path

from live import serving

SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def seal() -> None:
    # In the machine's own namespaces this would make the machine read-only.
    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "run this under `unshare --map-root-user`"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    folder = tempfile.gettempdir()
    attributes = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    libc = ctypes.CDLL(None, use_errno=True)
    failed = libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, b"/", AT_RECURSIVE, attributes, ctypes.c_size_t(len(attributes)))
    assert not failed, f"mount_setattr: {errno.errorcode[ctypes.get_errno()]}"
    assert os.statvfs(folder).f_flag & os.ST_RDONLY


def main() -> None:
    command, requests = json.load(sys.stdin)
    seal()
    with serving(["sh", "-c", f"exec {command}"]) as server:
        replies = [server.post(request) for request in requests]
    json.dump([[reply.status, reply.json] for reply in replies], sys.stdout)


if __name__ == "__main__":
    main()
