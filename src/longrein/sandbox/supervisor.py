"""Runs one command in a copy, under Landlock if asked, and ends every process that it started.

This file runs as a script in a bare interpreter, so it uses the standard library alone. It stops
the command when its standard input closes.
"""

import ctypes
import json
import os
import signal
import struct
import sys
import threading
from contextlib import suppress

OLDEST_LANDLOCK = 3
"""Before this version of the kernel's interface, a confined process could truncate any file."""

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ, _FILE_RIGHTS, _READ_DIR = 0b1101, 0b1100_0000_0000_0111, 0b1000
_MAKE_DEVICES = 1 << 6 | 1 << 11
_NO_NEW_PRIVS, _SUBREAPER, _SECCOMP = 38, 36, 22
_SYSCALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""The architecture's audit number, and its socket(2)."""
_IO_URING_SETUP, _AF_UNIX = 425, 1
_ROOT_KEEPS = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER."""


def _call(name: str, *arguments: object) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    if sys.platform != "linux" or os.uname().machine not in _SYSCALLS:
        return 0
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _confine(read: list[str], write: list[str], listed: list[str], network: bool) -> None:
    version = landlock_version()
    rights = (1 << (17 if version >= 9 else 16 if version >= 5 else 15)) - 1
    scoped = 0b11 if version >= 6 else 0  # no signals, and no abstract sockets, to anything outside
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=QQQ", rights, 0, scoped), 24, 0)
    for paths, allowed in (read, _READ), (write, rights & ~_MAKE_DEVICES), (listed, _READ_DIR):
        for path in paths:
            with suppress(OSError):  # a rule that fails only grants less
                descriptor = os.open(path, os.O_PATH)
                granted = allowed if os.path.isdir(path) else allowed & _FILE_RIGHTS
                _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, descriptor), 0)
                os.close(descriptor)
    _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    _filter_sockets(unix=version >= 9, others=network)
    header = ctypes.create_string_buffer(struct.pack("=Ii", 0x20080522, 0))
    held = ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack("=6I", held.raw)[1] & _ROOT_KEEPS
    _call("capset", header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))


def _filter_sockets(*, unix: bool, others: bool) -> None:
    """Landlock covers only TCP, and the host's named sockets only from version 9, so seccomp does this."""
    architecture, socket = _SYSCALLS[os.uname().machine]
    load, equal, at_least, give = 0x20, 0x15, 0x35, 0x06
    allow, deny, absent = 0x7FFF0000, 0x50000 | 13, 0x50000 | 38
    steps = [
        (load, 0, 0, 4),
        (equal, 0, 8, architecture),
        (load, 0, 0, 0),
        (at_least, 6, 0, 0x40000000),  # the x32 numbers
        (equal, 5, 0, _IO_URING_SETUP),  # which could open sockets unseen
        (equal, 0, 5, socket),
        (load, 0, 0, 16),
        (equal, 0, 1, _AF_UNIX),
        (give, 0, 0, allow if unix else deny),
        (give, 0, 0, allow if others else deny),
        (give, 0, 0, absent),
        (give, 0, 0, allow),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    _call("prctl", _SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def _become(argv: list[str], lock: int, confinement: list[object] | None) -> None:
    try:
        os.setsid()
        os.close(lock)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        if confinement:
            _confine(*confinement)  # type: ignore[arg-type]
        os.execv(argv[0], argv)
    except OSError as error:
        print(f"The sandbox could not start: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(125)


def _kill(pid: int) -> None:
    for send in os.killpg, os.kill:
        with suppress(OSError):
            send(pid, signal.SIGKILL)


def _orphans() -> list[int]:
    """Our children. As a subreaper we inherit every descendant whose parent has ended."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def main() -> int:
    lock, confinement = json.loads(sys.argv[1])
    if sys.platform == "linux":
        _call("prctl", _SUBREAPER, 1, 0, 0, 0)
    shell = os.fork()
    if shell == 0:
        _become(sys.argv[2:], lock, confinement)

    def stop_when_told() -> None:
        os.read(0, 1)
        _kill(shell)

    threading.Thread(target=stop_when_told, daemon=True).start()
    while (ended := os.wait())[0] != shell:
        pass
    with suppress(OSError):
        os.killpg(shell, signal.SIGKILL)
    while orphans := _orphans():
        for pid in orphans:
            _kill(pid)
            os.waitpid(pid, 0)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    os._exit(main())
