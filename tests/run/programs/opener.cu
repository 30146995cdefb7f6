// opener THREADS LIBRARY...: opens each library in turn, and calls its `work`. It has no CUDA of its own.
// Among the libraries, `deep` asks for RTLD_DEEPBIND from there on, `close` closes the last one, and `only` has the
// next ones opened but not called.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int argc, char **argv) {
  int flags = RTLD_NOW, calls = 1;
  void *library = nullptr;
  for (int i = 2; i < argc; ++i) {
    if (!strcmp(argv[i], "deep")) flags |= RTLD_DEEPBIND;
    else if (!strcmp(argv[i], "only")) calls = 0;
    else if (!strcmp(argv[i], "close")) dlclose(library);
    else if (!(library = dlopen(argv[i], flags))) return puts(dlerror()), 3;
    else if (calls && ((int (*)(int))dlsym(library, "work"))(atoi(argv[1]))) return 4;
  }
  puts("ok");
}
