"""What a program may touch: Landlock decides on files, and seccomp on everything else."""

import ctypes
import errno
import os
import signal
import site
import socket
import struct
import sys
import sysconfig
import tempfile
import termios
from pathlib import Path

# Whatever is not named fails: sockets, new processes, signals, ptrace, chmod, shared memory, and all later additions.
_CALLS = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 ftruncate fsync fdatasync
    stat fstat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    unlink unlinkat rename renameat brk mmap munmap mremap mprotect madvise futex set_robust_list rseq sched_yield
    sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer nanosleep
    clock_nanosleep clock_gettime clock_getres gettimeofday times getrusage getrandom uname sysinfo getpid gettid
    getppid getuid geteuid getgid getegid poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom getsockname exit exit_group
"""
_CLONE_THREAD, _F_SETFL, _F_DUPFD_CLOEXEC = 0x10000, 4, 1030
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _CAPABILITY_VERSION = 1, 22, 2, 0x20080522


class Confinement:
    """Built once in the fork server, so that entering it costs each program only a few system calls."""

    def __init__(self, scratch: Path) -> None:
        from landlock import FSAccess, Ruleset

        self._files = Ruleset()
        system = [f"{root}/lib{kind}" for root in ("", "/usr") for kind in ("64", f"/{_architecture()}")]
        for folder in [sysconfig.get_path("stdlib"), *site.getsitepackages(), f"{sys.base_prefix}/lib", *system]:
            if Path(folder).is_dir():
                self._files.allow(folder, rules=FSAccess.READ_FILE | FSAccess.READ_DIR)
        self._files.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
        # No subfolders or links, so that the server can measure and empty it whatever a program did.
        flat = FSAccess.all_file() | FSAccess.READ_DIR | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE
        self._files.allow(scratch, rules=flat & ~FSAccess.EXECUTE)
        self._code = ctypes.create_string_buffer(code := _compile_filter())
        self._filter = struct.pack("HP", len(code) // 8, ctypes.addressof(self._code))
        libc = ctypes.CDLL(None, use_errno=True)
        self._prctl, self._capset = libc.prctl, libc.capset

    def enter(self) -> None:
        """Confine this process for good, and tie its life to its parent's."""
        ctypes.set_errno(0)  # the landlock package takes an old value for a failure
        self._files.apply()
        if (
            self._capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), bytes(24))  # root's
            or self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            or self._prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._filter, 0, 0)
        ):
            raise OSError(ctypes.get_errno(), "could not drop privileges and load the seccomp filter")


def _architecture() -> str:
    return sysconfig.get_config_var("MULTIARCH") or "none"


def _compile_filter() -> bytes:
    from pyseccomp import ALLOW, EQ, ERRNO, LE, MASKED_EQ, NE, Arg, SyscallFilter, resolve_syscall

    rules = SyscallFilter(ERRNO(errno.EPERM))

    def add(name: str, *conditions: Arg, action: int = ALLOW) -> None:
        if resolve_syscall(0, name) != -1:  # an older libseccomp does not know them all
            rules.add_rule(action, name, *conditions)

    for name in _CALLS.split():
        add(name)
    for name, flags in (("open", 1), ("openat", 2)):  # before Linux 6.2, Landlock lets a reader truncate
        for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)):
            add(name, Arg(flags, MASKED_EQ, mask, value))
    add("clone", Arg(0, MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    add("clone3", action=ERRNO(errno.ENOSYS))  # its flags are out of a filter's sight; libc falls back on clone
    add("prlimit64", Arg(0, EQ, 0))  # its own limits only
    add("fcntl", Arg(1, LE, _F_SETFL))  # not F_SETOWN, which signals another process
    add("fcntl", Arg(1, EQ, _F_DUPFD_CLOEXEC))
    add("socketpair", Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM))  # asyncio needs one
    add("ioctl", Arg(1, EQ, termios.FIONBIO))
    add("ioctl", Arg(1, NE, termios.FIONBIO), action=ERRNO(errno.ENOTTY))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
