"""A thread that hands this process's memfds to the user's other processes, where /proc/PID/fd is closed to them.

A request is a descriptor's number. The answer is an errno, and with 0 an O_PATH descriptor of that file. Only
onecopy's own memfds are given out. The thread is native, so that it answers while Python holds the GIL.
"""

import os

cdef extern from *:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <poll.h>
    #include <pthread.h>
    #include <signal.h>
    #include <stdint.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/socket.h>
    #include <sys/stat.h>
    #include <unistd.h>

    #define OWN_FILES "/memfd:onecopy"
    typedef union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(struct ucred))]; } Control;

    /* Held while a file is open for a client. A child that inherited it would keep its memory for ever. */
    static pthread_mutex_t answering = PTHREAD_MUTEX_INITIALIZER;
    static void pause_answers(void) { pthread_mutex_lock(&answering); }
    static void resume_answers(void) { pthread_mutex_unlock(&answering); }

    static int is_own_file(int path_fd) {
        char path[40], link[sizeof OWN_FILES - 1];
        snprintf(path, sizeof path, "/proc/self/fd/%d", path_fd);
        return readlink(path, link, sizeof link) == sizeof link && !memcmp(link, OWN_FILES, sizeof link);
    }

    /* Reads the wanted descriptor's number, checks who asks, and returns an errno.
       The request's own credentials decide, because old gVisor's SO_PEERCRED is wrong. */
    static int read_request(int client, int* number) {
        struct ucred sender;
        socklen_t size = sizeof sender;
        if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &sender, &size) || sender.uid != geteuid()) return EACCES;
        struct pollfd watch = {client, POLLIN, 0};
        if (poll(&watch, 1, 1000) != 1) return EAGAIN;
        Control control;
        struct iovec part = {number, sizeof *number};
        struct msghdr request = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
        if (recvmsg(client, &request, MSG_DONTWAIT) != sizeof *number) return EINVAL;
        struct cmsghdr* header = CMSG_FIRSTHDR(&request);
        if (header == NULL || header->cmsg_type != SCM_CREDENTIALS) return EACCES;
        memcpy(&sender, CMSG_DATA(header), sizeof sender);
        return sender.uid == getuid() || sender.uid == geteuid() ? 0 : EACCES;
    }

    static int send_answer(int client, int code, int path_fd) {
        Control control = {
            .header = {.cmsg_len = CMSG_LEN(sizeof path_fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
        memcpy(CMSG_DATA(&control.header), &path_fd, sizeof path_fd);
        struct iovec part = {&code, sizeof code};
        struct msghdr answer = {.msg_iov = &part, .msg_iovlen = 1};
        if (code == 0) answer.msg_control = &control, answer.msg_controllen = CMSG_SPACE(sizeof path_fd);
        return sendmsg(client, &answer, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
    }

    static void answer_client(int client) {
        int number, on = 1;
        char path[40];
        setsockopt(client, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
        int code = read_request(client, &number);
        if (code == 0) {
            snprintf(path, sizeof path, "/proc/self/fd/%d", number);
            pause_answers();
            int path_fd = open(path, O_PATH | O_CLOEXEC);
            if (path_fd < 0) code = errno;
            else code = is_own_file(path_fd) ? send_answer(client, 0, path_fd) : ENOENT;
            if (path_fd >= 0) close(path_fd);
            resume_answers();
        }
        if (code != 0) send_answer(client, code, -1);
    }

    typedef struct { int fd; struct stat status; } Listener;

    static void* serve_clients(void* argument) {
        Listener listener = *(Listener*)argument;
        struct stat now;
        free(argument);
        for (;;) {
            struct pollfd watch = {listener.fd, POLLIN, 0};
            poll(&watch, 1, -1);
            /* A program that closes all its descriptors may have given the number to a socket of its own. */
            if (fstat(listener.fd, &now)) return NULL;
            if (now.st_ino != listener.status.st_ino || now.st_dev != listener.status.st_dev) return NULL;
            int client = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC);
            if (client < 0) {
                usleep(10000);  /* perhaps the process is out of descriptors */
                continue;
            }
            answer_client(client);
            close(client);
        }
    }

    /* ForkHook.DESCRIPTOR_SERVER */
    static void guard_forks(void) { pthread_atfork(pause_answers, resume_answers, resume_answers); }

    static int onecopy_serve(int fd) {
        static pthread_once_t guarded = PTHREAD_ONCE_INIT;
        pthread_once(&guarded, guard_forks);
        pthread_t thread;
        pthread_attr_t attributes;
        sigset_t all, before;
        Listener* listener = malloc(sizeof *listener);
        if (listener == NULL) return ENOMEM;
        listener->fd = fd;
        fstat(fd, &listener->status);
        pthread_attr_init(&attributes);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        pthread_attr_setstacksize(&attributes, 1 << 20);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);  /* signals are for the program's own threads */
        int code = pthread_create(&thread, &attributes, serve_clients, listener);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
        if (code) free(listener);
        return code;
    }
    """
    int start_thread "onecopy_serve"(int fd)


def serve(int listener):
    """Answer on this listening, non-blocking socket for as long as it is open."""
    cdef int code = start_thread(listener)
    if code:
        raise OSError(code, os.strerror(code))
