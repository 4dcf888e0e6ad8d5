// Preloaded into the service, to make its disk fail and to record what no sync has covered.
//
// FAULTY_FOLDER names a folder. It acts on the files under `data` in it. The first byte of `switch`
// is the fault in force: F for a full disk, S for failing syncs, H for syncs that hang until it
// changes. `undo` gets one record before each write and after each sync; disk.rs reads it.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum kind { OVERWRITE, SYNC };

// An OVERWRITE is followed by the `length` bytes that stood at `offset`. A SYNC covers the records
// of its file that lie before `offset` in the log.
struct record {
    uint64_t kind, inode, offset, length, file_size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char watched[4096];
static int undo, fault_switch;

__attribute__((constructor)) static void begin(void) {
    const char *folder = getenv("FAULTY_FOLDER");
    char path[4096];
    snprintf(watched, sizeof watched, "%s/data/", folder);
    snprintf(path, sizeof path, "%s/switch", folder);
    fault_switch = open(path, O_RDONLY | O_CREAT, 0600);
    snprintf(path, sizeof path, "%s/undo", folder);
    undo = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

static int is_watched(int fd, struct stat *file) {
    char link[32], path[4096] = {0};
    if (fstat(fd, file) != 0 || !S_ISREG(file->st_mode)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, watched, strlen(watched));
}

static int is_in_force(char fault) {
    char in_force = 0;
    return pread(fault_switch, &in_force, 1, 0) == 1 && in_force == fault;
}

static int fails(char fault, int error) {
    if (!is_in_force(fault)) return 0;
    errno = error;
    return 1;
}

static void remember(int fd, const struct stat *file, off_t offset, size_t length) {
    struct record *record = calloc(1, sizeof *record + length);
    *record = (struct record){OVERWRITE, file->st_ino, offset, length, file->st_size};
    // A file that is open only for writing is a new one, and the zeros stand.
    syscall(SYS_pread64, fd, record + 1, length, offset);
    syscall(SYS_write, undo, record, sizeof *record + length);
    free(record);
}

// With a negative offset, it writes at the file's position.
static ssize_t write_at(int fd, const void *bytes, size_t length, off_t offset) {
    struct stat file;
    const int watch = is_watched(fd, &file);
    if (watch) {
        if (fails('F', ENOSPC)) return -1;
        pthread_mutex_lock(&lock);
        remember(fd, &file, offset < 0 ? lseek(fd, 0, SEEK_CUR) : offset, length);
    }
    const ssize_t written = syscall(offset < 0 ? SYS_write : SYS_pwrite64, fd, bytes, length, offset);
    if (watch) pthread_mutex_unlock(&lock);
    return written;
}

ssize_t write(int fd, const void *bytes, size_t length) { return write_at(fd, bytes, length, -1); }

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return write_at(fd, bytes, length, offset);
}

// The record is all the durability that the tests need, so the real disk is spared.
int fsync(int fd) {
    struct stat file;
    if (!is_watched(fd, &file)) return 0;
    while (is_in_force('H')) usleep(1000);
    if (fails('S', EIO)) return -1;
    pthread_mutex_lock(&lock);
    const off_t covered = lseek(undo, 0, SEEK_END);
    pthread_mutex_unlock(&lock);
    // A sync takes time, in which more is written and the power may fail.
    usleep(500);
    const struct record record = {SYNC, file.st_ino, covered, 0, file.st_size};
    syscall(SYS_write, undo, &record, sizeof record);
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }
