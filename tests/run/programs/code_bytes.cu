// Prints the first bytes of a function of its static runtime, which it never calls.
#include <cstdio>

int main() { printf("%llx\n", *(volatile unsigned long long *)cudaFree); }
