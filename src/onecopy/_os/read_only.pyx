"""Makes every file system read-only for this process and its children, for good.

It is a seccomp filter, because only that covers C code and subprocesses, needs no privilege, and is in old kernels.
"""

cdef extern from *:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <linux/audit.h>
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <stddef.h>
    #include <sys/prctl.h>
    #include <sys/socket.h>
    #include <sys/syscall.h>

    #define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
    #define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    #define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code)
    #define REFUSE(call, code) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), FAIL(code)
    #define REFUSE_IF(call, argument, test, value, code) \\
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 4), LOAD(args[argument]), \\
        BPF_JUMP(BPF_JMP | test, value, 0, 1), FAIL(code), ALLOW
    #define FOR_WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

    static int onecopy_forbid_writes(void) {
    #if defined(__x86_64__) || defined(__AARCH64EL__)
        struct sock_filter steps[] = {
            LOAD(arch),
    #ifdef __x86_64__
            BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), ALLOW, LOAD(nr),
            REFUSE_IF(__NR_open, 1, BPF_JSET, FOR_WRITING, EROFS),
            REFUSE(__NR_creat, EROFS), REFUSE(__NR_mkdir, EROFS), REFUSE(__NR_rmdir, EROFS),
            REFUSE(__NR_rename, EROFS), REFUSE(__NR_unlink, EROFS), REFUSE(__NR_link, EROFS),
            REFUSE(__NR_symlink, EROFS), REFUSE(__NR_mknod, EROFS),
    #else
            BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_AARCH64, 1, 0), ALLOW, LOAD(nr),
    #endif
            REFUSE_IF(__NR_openat, 2, BPF_JSET, FOR_WRITING, EROFS),
            REFUSE(437 /* openat2, whose flags a filter cannot read */, ENOSYS),
            REFUSE(__NR_mkdirat, EROFS), REFUSE(__NR_renameat, EROFS), REFUSE(__NR_renameat2, EROFS),
            REFUSE(__NR_unlinkat, EROFS), REFUSE(__NR_linkat, EROFS), REFUSE(__NR_symlinkat, EROFS),
            REFUSE(__NR_mknodat, EROFS), REFUSE(__NR_truncate, EROFS),
            REFUSE_IF(__NR_socket, 0, BPF_JEQ, AF_UNIX, EACCES),
            ALLOW,
        };
        struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
        return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    #else
        return 0;
    #endif
    }
    """
    bint forbid "onecopy_forbid_writes"()


def forbid_writes():
    """Also forbids new local sockets, as a `Manager`'s proxies open. Returns whether the system allows it."""
    return forbid()
