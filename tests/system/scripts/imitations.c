/* For LD_PRELOAD: the rules of other kernels and file systems. $IMITATE lists those to apply. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int imitates(const char* rule) {
    const char* rules = getenv("IMITATE");
    return rules != NULL && strstr(rules, rule) != NULL;
}

static int failure(int code) {
    errno = code;
    return -1;
}

static int ends_with(const char* text, const char* end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

int fcntl64(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    if (command == F_ADD_SEALS && imitates("no-seals")) return failure(EINVAL);
    if (command >= F_OFD_GETLK && command <= F_OFD_SETLKW && imitates("no-ofd-locks")) return failure(EINVAL);
    return REAL(fcntl)(fd, command, argument);
}

int fcntl(int fd, int command, ...) __attribute__((alias("fcntl64")));

/* Before Linux 6.7, a shared mapping through a descriptor that is open for writing counts as writable. */
void* mmap64(void* address, size_t size, int protection, int flags, int fd, off64_t offset) {
    if (fd >= 0 && flags & MAP_SHARED && imitates("old-seals")) {
        int seals = fcntl64(fd, F_GET_SEALS, NULL), mode = fcntl64(fd, F_GETFL, NULL) & O_ACCMODE;
        if (seals >= 0 && seals & F_SEAL_WRITE && mode == O_RDWR) return (void*)(long)failure(EPERM);
    }
    return REAL(mmap)(address, size, protection, flags, fd, offset);
}

int fallocate64(int fd, int mode, off64_t start, off64_t size) {
    return mode != 0 && imitates("no-holes") ? failure(EOPNOTSUPP) : REAL(fallocate)(fd, mode, start, size);
}

int madvise(void* address, size_t size, int advice) {
    return advice == MADV_REMOVE && imitates("no-holes") ? failure(ENOSYS) : REAL(madvise)(address, size, advice);
}

/* NFS makes flock a lock on all of the file's bytes. */
int flock(int fd, int operation) {
    if (!imitates("one-lock-table")) return REAL(flock)(fd, operation);
    struct flock all = {.l_type = operation & LOCK_UN ? F_UNLCK : operation & LOCK_EX ? F_WRLCK : F_RDLCK};
    return fcntl64(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &all);
}

long syscall(long number, ...) {
    long with[6];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < 6; i++) with[i] = va_arg(rest, long);
    va_end(rest);
    if (number == SYS_pidfd_open && imitates("no-pidfd")) return failure(ENOSYS);
    if (number == SYS_memfd_create && imitates("no-memfd")) return failure(ENOSYS);
    return REAL(syscall)(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

/* Before Linux 5.3, PSS is not split by kind. */
static int old_rollup(const char* path) {
    char line[256];
    FILE* rollup = fopen(path, "re");
    if (rollup == NULL) return -1;
    int copy = memfd_create("rollup", MFD_CLOEXEC);
    while (fgets(line, sizeof line, rollup))
        if (strncmp(line, "Pss_", 4)) dprintf(copy, "%s", line);
    fclose(rollup);
    lseek(copy, 0, SEEK_SET);
    return copy;
}

int open64(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int), pid, fd;
    va_end(rest);
    if (ends_with(path, "/smaps_rollup") && imitates("old-rollup")) return old_rollup(path);
    if (ends_with(path, "/pagemap") && imitates("blank-pagemap")) path = "/dev/zero";
    if (sscanf(path, "/proc/%d/fd/%d", &pid, &fd) == 2 && pid != getpid() && imitates("closed-proc"))
        return failure(EACCES);
    return REAL(open)(path, flags, mode);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size) {
    const struct sockaddr_un* name = address.__sockaddr_un__;
    int is_abstract = name->sun_family == AF_UNIX && name->sun_path[0] == 0;
    return is_abstract && imitates("closed-sockets") ? failure(EACCES) : REAL(connect)(fd, address, size);
}

/* The first three sends from a thread other than the main one fail. */
ssize_t sendmsg(int fd, const struct msghdr* message, int flags) {
    static int failures;
    int code = imitates("sends-lack-memory") ? ENOMEM : imitates("sends-are-forbidden") ? EPERM : 0;
    if (code && syscall(SYS_gettid) != getpid() && failures++ < 3) return failure(code);
    return REAL(sendmsg)(fd, message, flags);
}
