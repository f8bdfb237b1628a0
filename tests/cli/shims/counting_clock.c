// For LD_PRELOAD: a monotonic clock that moves 1 ms for each file that is opened, and at no other time. When the file
// $CLOCK_STOPS_AT is opened, the clock's reading goes to standard error.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static _Atomic long milliseconds;

int clock_gettime(clockid_t clock, struct timespec* time) {
  if (clock != CLOCK_MONOTONIC) return REAL(clock_gettime)(clock, time);
  *time = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
  return 0;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (strstr(path, getenv("CLOCK_STOPS_AT")) != NULL) fprintf(stderr, "%ld\n", milliseconds);
  ++milliseconds;
  return REAL(open)(path, flags, mode);
}
