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
_ALLOWED_SYSCALLS = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 ftruncate fsync fdatasync
    stat fstat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    unlink unlinkat rename renameat brk mmap munmap mremap mprotect madvise futex set_robust_list rseq sched_yield
    sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer nanosleep
    clock_nanosleep clock_gettime clock_getres gettimeofday times getrusage getrandom uname sysinfo getpid gettid
    getppid getuid geteuid getgid getegid poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom getsockname exit exit_group
"""

# From the kernel's headers.
_CLONE_THREAD = 0x10000
_F_SETFL = 4
_F_DUPFD_CLOEXEC = 1030
_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP = 22
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION = 0x20080522
_CAPABILITY_SETS_BYTES = 24  # the effective, permitted and inheritable sets
_BPF_INSTRUCTION_BYTES = 8
_SOCK_TYPE_MASK = 0xF


class Confinement:
    """The rules for a program. The fork server builds them once, so that entering them costs a few system calls."""

    def __init__(self, scratch: Path) -> None:
        from landlock import FSAccess, Ruleset

        self._file_rules = Ruleset()
        for folder in _library_folders():
            self._file_rules.allow(folder, rules=FSAccess.READ_FILE | FSAccess.READ_DIR)
        self._file_rules.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
        # The scratch folder takes no subfolders or links, so that the server can always measure and empty it.
        plain_files = FSAccess.all_file() | FSAccess.READ_DIR | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE
        self._file_rules.allow(scratch, rules=plain_files & ~FSAccess.EXECUTE)

        bpf = _compile_filter()
        self._bpf_buffer = ctypes.create_string_buffer(bpf)  # kept alive, since `_filter` holds only its address
        num_instructions = len(bpf) // _BPF_INSTRUCTION_BYTES
        self._filter = struct.pack("HP", num_instructions, ctypes.addressof(self._bpf_buffer))  # a `sock_fprog`

        libc = ctypes.CDLL(None, use_errno=True)
        self._prctl = libc.prctl
        self._capset = libc.capset

    def enter(self) -> None:
        """Confine this process for good, and tie its life to its parent's."""
        ctypes.set_errno(0)  # the landlock package takes an old value for a failure
        self._file_rules.apply()

        this_process = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
        no_capabilities = bytes(_CAPABILITY_SETS_BYTES)
        _check_status(self._capset(this_process, no_capabilities))  # matters where the caller is root
        _check_status(self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0))
        _check_status(self._prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._filter, 0, 0))


def _check_status(status: int) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), "could not drop privileges and load the seccomp filter")


def _library_folders() -> list[str]:
    """The folders that a program may read: Python's libraries, and the system's, which extension modules load."""
    architecture = sysconfig.get_config_var("MULTIARCH") or "none"
    python = [sysconfig.get_path("stdlib"), *site.getsitepackages(), f"{sys.base_prefix}/lib"]
    system = ["/lib64", f"/lib/{architecture}", "/usr/lib64", f"/usr/lib/{architecture}"]
    return [folder for folder in python + system if Path(folder).is_dir()]


def _compile_filter() -> bytes:
    """The seccomp filter as BPF code. `Arg(n, ...)` is a condition on a system call's n-th argument."""
    from pyseccomp import ALLOW, EQ, ERRNO, LE, MASKED_EQ, NE, Arg, SyscallFilter, resolve_syscall

    rules = SyscallFilter(ERRNO(errno.EPERM))

    def add(name: str, *conditions: Arg, action: int = ALLOW) -> None:
        if resolve_syscall(0, name) != -1:  # an older libseccomp does not know them all
            rules.add_rule(action, name, *conditions)

    for name in _ALLOWED_SYSCALLS.split():
        add(name)
    # Before Linux 6.2, Landlock lets a reader truncate. So a file is opened either without O_TRUNC, or for writing.
    for name, flags_position in (("open", 1), ("openat", 2)):
        add(name, Arg(flags_position, MASKED_EQ, os.O_TRUNC, 0))
        add(name, Arg(flags_position, MASKED_EQ, os.O_ACCMODE, os.O_WRONLY))
        add(name, Arg(flags_position, MASKED_EQ, os.O_ACCMODE, os.O_RDWR))
    add("clone", Arg(0, MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))  # threads, but no processes
    add("clone3", action=ERRNO(errno.ENOSYS))  # its flags are out of a filter's sight; libc falls back on clone
    add("prlimit64", Arg(0, EQ, 0))  # its own limits only
    add("fcntl", Arg(1, LE, _F_SETFL))  # not F_SETOWN, which signals another process
    add("fcntl", Arg(1, EQ, _F_DUPFD_CLOEXEC))
    # asyncio needs a pair of local stream sockets.
    add("socketpair", Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, _SOCK_TYPE_MASK, socket.SOCK_STREAM))
    add("ioctl", Arg(1, EQ, termios.FIONBIO))
    add("ioctl", Arg(1, NE, termios.FIONBIO), action=ERRNO(errno.ENOTTY))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
