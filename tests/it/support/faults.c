/* Preloaded into mxb, and not its children. It counts the calls that change files, and misbehaves at one of them:
 * KILL_AT=N kills the process there, and FULL_AT=N fails that call and every later one as a full disk does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_long calls;
static long kill_at, full_at;

__attribute__((constructor)) static void start(void) {
  kill_at = getenv("KILL_AT") ? atol(getenv("KILL_AT")) : 0;
  full_at = getenv("FULL_AT") ? atol(getenv("FULL_AT")) : 0;
  unsetenv("LD_PRELOAD");
}

static int fails(int needs_space) {
  long call = ++calls;
  if (call == kill_at) kill(getpid(), SIGKILL);
  return needs_space && full_at && call >= full_at && (errno = ENOSPC);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void *bytes, size_t count) {
  struct stat about;
  int is_file = file > 2 && fstat(file, &about) == 0 && S_ISREG(about.st_mode);
  return is_file && fails(1) ? -1 : REAL(write)(file, bytes, count);
}

int fsync(int file) { return fails(1) ? -1 : REAL(fsync)(file); }
int mkdir(const char *path, mode_t mode) { return access(path, F_OK) && fails(1) ? -1 : REAL(mkdir)(path, mode); }
int rename(const char *from, const char *to) { return fails(0) ? -1 : REAL(rename)(from, to); }
int unlinkat(int folder, const char *path, int flags) { return fails(0) ? -1 : REAL(unlinkat)(folder, path, flags); }
