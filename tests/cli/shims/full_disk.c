// For LD_PRELOAD: each process may add $FULL_DISK_ROOM bytes under $FULL_DISK, and with none left, no file or folder.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static _Atomic long used;

static long room(void) { return atol(getenv("FULL_DISK_ROOM")) - used; }

static int is_on_disk(const char* path) {
  const char* disk = getenv("FULL_DISK");
  return strncmp(path, disk, strlen(disk)) == 0;
}

static int cannot_create(const char* path) { return is_on_disk(path) && room() <= 0 && access(path, F_OK) != 0; }

static int no_space(void) {
  errno = ENOSPC;
  return -1;
}

ssize_t write(int file, const void* bytes, size_t count) {
  char link[32];
  char path[PATH_MAX] = {0};
  struct stat status;
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) > 0 && is_on_disk(path) && fstat(file, &status) == 0) {
    const off_t position = fcntl(file, F_GETFL) & O_APPEND ? status.st_size : lseek(file, 0, SEEK_CUR);
    if (position + (off_t)count > status.st_size) {
      if (room() <= 0) return no_space();
      if ((long)count > room()) count = room();
      used += count;
    }
  }
  return REAL(write)(file, bytes, count);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return flags & O_CREAT && cannot_create(path) ? no_space() : REAL(open)(path, flags, mode);
}

int mkdir(const char* path, mode_t mode) { return cannot_create(path) ? no_space() : REAL(mkdir)(path, mode); }

char* mkdtemp(char* pattern) {
  if (!cannot_create(pattern)) return REAL(mkdtemp)(pattern);
  no_space();
  return NULL;
}
