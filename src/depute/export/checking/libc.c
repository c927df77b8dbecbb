/* As much of a C library as `harness.c` needs on Linux. Zig takes a minute to build a real one. */
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, MMAP = 9, SCHED_YIELD = 24, EXIT_GROUP = 231 };
__asm__(".text\n.globl _start\n"
        "_start: mov %rsp, %rdi; call start_program\n"
        "system_call: mov %rcx, %r10; mov 8(%rsp), %rax; syscall; ret\n"
        "start_clone: mov $56, %eax; syscall; test %eax, %eax; jnz 1f\n"
        "  pop %rax; pop %rdi; call *%rax\n"
        "1: ret\n");
#else
enum { READ = 63, WRITE = 64, MMAP = 222, SCHED_YIELD = 124, EXIT_GROUP = 94 };
__asm__(".text\n.globl _start\n"
        "_start: mov x0, sp; bl start_program\n"
        "system_call: mov x8, x6; svc 0; ret\n"
        "start_clone: mov x8, 220; svc 0; cbnz x0, 1f\n"
        "  ldp x1, x0, [sp], 16; blr x1\n"
        "1: ret\n");
#endif
long system_call(long, long, long, long, long, long, long number);
/* The new thread finds a function and its argument on its stack. That function never returns. */
long start_clone(long flags, void **stack);
int main(void);

long read(int file, void *to, size_t size) { return system_call(file, (long)to, size, 0, 0, 0, READ); }
long write(int file, const void *from, size_t size) { return system_call(file, (long)from, size, 0, 0, 0, WRITE); }
int sched_yield(void) { return (int)system_call(0, 0, 0, 0, 0, 0, SCHED_YIELD); }
int madvise(void *start, size_t size, int advice) { return 0; }

_Noreturn void exit(int status) {
  for (;;) system_call(status, 0, 0, 0, 0, 0, EXIT_GROUP);
}

void *calloc(size_t count, size_t size) {
  long start = system_call(0, count * size + 1, 3 /* read, write */, 0x22 /* private, anonymous */, -1, 0, MMAP);
  return start < 0 ? NULL : (void *)start;
}

void *malloc(size_t size) { return calloc(1, size); }

void free(void *allocation) { /* the program is short-lived */ }

/* Or else the compiler would turn each of these loops into a call of itself. */
#define AS_WRITTEN __attribute__((no_builtin))

AS_WRITTEN void *memcpy(void *restrict to, const void *restrict from, size_t size) {
  for (size_t i = 0; i < size; i++) ((char *)to)[i] = ((const char *)from)[i];
  return to;
}

AS_WRITTEN void *memmove(void *to, const void *from, size_t size) {
  for (size_t i = 0; i < size; i++) {
    size_t at = to < from ? i : size - 1 - i;
    ((char *)to)[at] = ((const char *)from)[at];
  }
  return to;
}

AS_WRITTEN void *memset(void *to, int byte, size_t size) {
  for (size_t i = 0; i < size; i++) ((char *)to)[i] = (char)byte;
  return to;
}

AS_WRITTEN int memcmp(const void *first, const void *second, size_t size) {
  for (const uint8_t *a = first, *b = second; size--; a++, b++)
    if (*a != *b) return *a - *b;
  return 0;
}

AS_WRITTEN size_t strlen(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

AS_WRITTEN int bcmp(const void *a, const void *b, size_t size) { return memcmp(a, b, size); }
AS_WRITTEN int strcmp(const char *a, const char *b) { return memcmp(a, b, strlen(a) + 1); }

/* Threads spin where they would sleep, and end with the program. */

int pthread_mutex_init(atomic_int *lock, const void *options) { return *lock = 0; }
int pthread_mutex_destroy(atomic_int *lock) { return 0; }
int pthread_mutex_unlock(atomic_int *lock) { return *lock = 0; }

int pthread_mutex_lock(atomic_int *lock) {
  while (atomic_exchange(lock, 1)) sched_yield();
  return 0;
}

int pthread_cond_init(void *signal, const void *options) { return 0; }
int pthread_cond_destroy(void *signal) { return 0; }
int pthread_cond_broadcast(void *signal) { return 0; }

int pthread_cond_wait(void *signal, atomic_int *lock) {
  pthread_mutex_unlock(lock), sched_yield();
  return pthread_mutex_lock(lock);
}

int pthread_create(void *thread, const void *options, void *(*work)(void *), void *argument) {
  enum { SLOTS = 1 << 17, AS_A_THREAD = 0x50F00 /* shares memory, files and signal handlers */ };
  void **stack = calloc(SLOTS, sizeof *stack);
  if (!stack) return 1;
  stack[SLOTS - 2] = work, stack[SLOTS - 1] = argument;
  return start_clone(AS_A_THREAD, stack + SLOTS - 2) < 0;
}

int pthread_join(void *thread, void **result) { return 0; }

static char **environment;

char *getenv(const char *name) {
  size_t length = strlen(name);
  for (char **entry = environment; *entry; entry++)
    if (!memcmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
  return NULL;
}

/* Its pairs follow the environment. */
unsigned long getauxval(unsigned long key) {
  char **end = environment;
  while (*end++) continue;
  for (unsigned long *pair = (unsigned long *)end; pair[0]; pair += 2)
    if (pair[0] == key) return pair[1];
  return 0;
}

/* The stack has the number of arguments, the arguments, NULL, and the environment. */
void start_program(long *stack) {
  environment = (char **)stack + 1 + stack[0] + 1;
  exit(main());
}
