"""Gives a process its own append-only log files, with no pipe between it and the sidecar.

Every worker imports this, and `Command` runs it as a script, so it uses the standard library alone.
"""

import errno
import fcntl
import io
import os
import stat
import sys
from contextlib import suppress

_ATTRIBUTE = "user.logsidecar.direct"
# Leaves room, in a file name's 255 bytes, for the host, the pid and the tag file's ends.
MAX_NAME_BYTES = 150
IGNORED_INPUT = "the command gets /dev/null in place of the piped input; -i passes it on"
# Collecting a replaced stream could close descriptor 1 or 2.
_replaced_streams: list[object] = []


def redirect(dir: str | os.PathLike[str], name: str) -> None:
    """Sends this process's output to `dir/name-<host>-<pid>.out` and `.err`, unbuffered.

    It covers C libraries and children too, and stdin becomes /dev/null. A forked child calls it
    again to get files of its own. If it raises ValueError or OSError, output goes where it did.
    """
    descriptors = _open_standard_files(os.fspath(dir), name)
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        # Logging handlers hold on to these objects. Each may be None, closed or not a file.
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _unbuffer_c_stdout()
    _install(descriptors)
    _replaced_streams.extend((sys.stdout, sys.stderr))
    sys.stdout, sys.stderr = _unbuffered_text(1), _unbuffered_text(2)


def become(
    directory: str, name: str, argv: list[str], *, keeps_stdin: bool = False, merges: bool = False
) -> int:
    """Replaces this process with `argv`. If it cannot, it says why and returns an exit status.

    If it `merges`, stderr is the same open file as stdout, so that their lines stay in order.
    """
    import signal

    try:
        descriptors = _open_standard_files(directory, name, merges=merges)
    except OSError as error:
        print(f"logsidecar: cannot write logs in {directory}: {error}", file=sys.stderr)
        return 1
    told = [2]
    with suppress(OSError):  # stderr may be closed
        told.append(_above_standard(2))
    if keeps_stdin:
        with suppress(OSError):  # it may be closed too
            os.dup2(0, descriptors[0])
    else:
        for number in (signal.SIGTTIN, signal.SIGTTOU):  # the command may open /dev/tty itself
            signal.signal(number, signal.SIG_IGN)
    _install(descriptors)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    status, reason = _execute(argv)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    for fd in told:
        with suppress(OSError):
            os.write(fd, os.fsencode(f"logsidecar: cannot run {argv[0]!r}: {reason}\n"))
    return status


def has_piped_input() -> bool:
    """Whether a pipe or a file on stdin holds something now. None of it is read."""
    import termios

    with suppress(OSError):
        if stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFREG, stat.S_IFSOCK):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def file_stem(name: str, pid: int) -> str:
    return f"{name}-{os.uname().nodename.replace('/', '_')}-{pid}"


def check_name(name: str) -> None:
    if "/" in name or not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"{name!r} is not 1 to {MAX_NAME_BYTES} bytes of text without a '/'")


def is_direct_file(fd: int, path: str) -> bool:
    """Whether `exec` or `redirect` made the file that is open as `fd` and now called `path`."""
    # The tag file first: it is there before the file, and goes only once the attribute is set.
    if os.path.lexists(_tag_file(_before_rotation(path))):
        return True
    try:
        return os.getxattr(fd, _ATTRIBUTE) == _attribute_value(fd)
    except (AttributeError, OSError):
        return False


def forget_direct_file(path: str) -> None:
    """Removes the tag file, if there is one, of a file that is being removed."""
    original = _before_rotation(path)
    if original == path or not os.path.lexists(original):
        with suppress(OSError):
            os.unlink(_tag_file(original))


def _tag_file(path: str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(directory, f".{name}.direct")


def _before_rotation(path: str) -> str:
    original, _, number = path.rpartition(".")
    return original if number.isdigit() else path


def _attribute_value(fd: int) -> bytes:
    # `cp -a` copies attributes, and a copy that someone saved is not ours to remove.
    return b"%d" % os.fstat(fd).st_ino


def _open_standard_files(directory: str, name: str, *, merges: bool = False) -> list[int]:
    """What is to become descriptors 0, 1 and 2."""
    check_name(name)
    os.makedirs(directory, exist_ok=True)
    stem = os.path.join(directory, file_stem(name, os.getpid()))
    opened = [_open(os.devnull, os.O_RDONLY)]
    try:
        opened.append(_open_log(f"{stem}.out"))
        opened.append(_above_standard(opened[1]) if merges else _open_log(f"{stem}.err"))
    except OSError:
        for fd in opened:
            os.close(fd)
        raise
    return opened


def _open_log(path: str) -> int:
    # A restarted container has the same host and pid, so the file may be there already.
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(os.lstat(path).st_mode):
            raise FileExistsError(errno.EEXIST, "Not a regular file", path)
    create = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    os.close(_open(_tag_file(path), create))
    try:
        fd = _open(path, create | os.O_APPEND)
    except OSError:
        forget_direct_file(path)
        raise
    with suppress(AttributeError, OSError):  # no attributes here, so the tag file stays
        os.setxattr(fd, _ATTRIBUTE, _attribute_value(fd))
        forget_direct_file(path)
    return fd


def _open(path: str, flags: int) -> int:
    fd = os.open(path, flags, 0o666)
    try:
        return _above_standard(fd)
    finally:
        os.close(fd)


def _above_standard(fd: int) -> int:
    """A copy that `_install` cannot overwrite, even in a daemon that closed 0, 1 or 2."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)


def _install(descriptors: list[int]) -> None:
    for standard, fd in enumerate(descriptors):
        os.dup2(fd, standard)
        os.close(fd)
    os.environ["PYTHONUNBUFFERED"] = "1"


def _unbuffered_text(fd: int) -> io.TextIOWrapper:
    file, encoding = io.FileIO(fd, "w", closefd=False), getattr(sys.__stdout__, "encoding", "utf-8")
    return io.TextIOWrapper(file, encoding, errors="backslashreplace", write_through=True)


def _unbuffer_c_stdout() -> None:
    """As `python -u` does. Pool workers end by `_exit`, which drops what `printf` has buffered."""
    with suppress(ImportError, AttributeError, OSError, ValueError):
        import ctypes

        libc = ctypes.CDLL(None)
        stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        libc.fflush(stdout)
        libc.setbuf(stdout, None)


def _execute(argv: list[str]) -> tuple[int, str]:
    """Returns only on failure: the status that a shell would give, and the reason."""
    with suppress(OSError, ValueError):
        os.execvp(argv[0], argv)
    import shutil

    # That error may be about any directory in PATH, so the file itself is asked again.
    found = shutil.which(argv[0]) or shutil.which(argv[0], os.F_OK)
    try:
        os.execv(argv[0] if "/" in argv[0] else found or "", argv)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        if found:
            return 127, "the interpreter on its #! line is missing, or that line ends in CRLF"
        return 127, "command not found"
    except OSError as error:
        hint = "; a script needs a #! line" if error.errno == errno.ENOEXEC else ""
        return 126, f"{error.strerror}{hint}"


def _reset_signals() -> None:
    """What the sidecar ignores or blocks is no choice of its command's."""
    import signal

    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _launch(directory: str, name: str, register: str, options: str, *argv: str) -> int:
    """For `Command`. Its name is in the register before any sidecar can find its files."""
    _reset_signals()
    with suppress(OSError):
        os.makedirs(register, exist_ok=True)
        os.close(os.open(os.path.join(register, file_stem(name, os.getpid())), os.O_CREAT, 0o666))
    return become(directory, name, list(argv), keeps_stdin="i" in options, merges="m" in options)


if __name__ == "__main__":
    sys.exit(_launch(*sys.argv[1:]))
