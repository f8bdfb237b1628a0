// Linked against NVRTC, this stands in for another patch release: only the build number in its PTX differs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

int nvrtcGetPTX(void* program, char* ptx) {
  const int result = ((__typeof__(&nvrtcGetPTX))dlsym(RTLD_NEXT, "nvrtcGetPTX"))(program, ptx);
  char* line = result == 0 ? strstr(ptx, "Cuda compilation tools") : NULL;
  if (line != NULL) strchr(line, '\n')[-1] ^= 1;
  return result;
}
