/* All that the library asks of the operating system. It declares those functions itself, so that
 * it builds without the NDK's or Xcode's headers. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void *calloc(size_t, size_t);
void free(void *);
char *getenv(const char *);
void *malloc(size_t);
int memcmp(const void *, const void *, size_t);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
int strcmp(const char *, const char *);
size_t strlen(const char *);

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define QUOTE(a) #a
#define TEXT(a) QUOTE(a)

#if !defined(_WIN32)
#define EXPORTED __attribute__((visibility("default")))
#elif SHARED
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif
/* No static function ends as a public one does, so a model may have any name. */
#define PUBLIC(suffix) JOIN(NAME, suffix)

/* Generated code follows the System V convention everywhere. */
#if defined(_WIN32) && defined(__x86_64__)
#define SYSTEM_V __attribute__((sysv_abi))
#else
#define SYSTEM_V
#endif

typedef void *Thread;
/* Room for any system's mutex or condition variable. */
typedef struct { int64_t opaque[16]; } Lock, Signal;

#if defined(_WIN32)

void AcquireSRWLockExclusive(Lock *), ReleaseSRWLockExclusive(Lock *);
void WakeAllConditionVariable(Signal *);
int SleepConditionVariableSRW(Signal *, Lock *, uint32_t, uint32_t);
Thread CreateThread(void *, size_t, void *(*)(void *), void *, uint32_t, uint32_t *);
uint32_t WaitForSingleObject(Thread, uint32_t);
int CloseHandle(Thread), SwitchToThread(void), _write(int, const void *, unsigned);

static void start_lock(Lock *lock, Signal *signal) { (void)lock, (void)signal; /* zeros will do */ }
static void end_lock(Lock *lock, Signal *signal) { (void)lock, (void)signal; }
static void acquire(Lock *lock) { AcquireSRWLockExclusive(lock); }
static void release(Lock *lock) { ReleaseSRWLockExclusive(lock); }
static void await(Signal *signal, Lock *lock) { SleepConditionVariableSRW(signal, lock, ~0u, 0); }
static void wake_all(Signal *signal) { WakeAllConditionVariable(signal); }
static bool start_thread(Thread *thread, void *(*work)(void *), void *argument) {
  return (*thread = CreateThread(NULL, 0, work, argument, 0, NULL));
}
static void join_thread(Thread thread) { WaitForSingleObject(thread, ~0u), CloseHandle(thread); }
static SYSTEM_V int give_up_core(void) { return SwitchToThread(); }
#define write(file, text, size) _write(file, text, (unsigned)(size))

#else

int pthread_mutex_init(Lock *, const void *), pthread_mutex_destroy(Lock *);
int pthread_mutex_lock(Lock *), pthread_mutex_unlock(Lock *);
int pthread_cond_init(Signal *, const void *), pthread_cond_destroy(Signal *);
int pthread_cond_wait(Signal *, Lock *), pthread_cond_broadcast(Signal *);
int pthread_create(Thread *, const void *, void *(*)(void *), void *);
int pthread_join(Thread, void **), sched_yield(void);
long write(int, const void *, size_t);

static void start_lock(Lock *lock, Signal *signal) {
  pthread_mutex_init(lock, NULL), pthread_cond_init(signal, NULL);
}
static void end_lock(Lock *lock, Signal *signal) {
  pthread_mutex_destroy(lock), pthread_cond_destroy(signal);
}
static void acquire(Lock *lock) { pthread_mutex_lock(lock); }
static void release(Lock *lock) { pthread_mutex_unlock(lock); }
static void await(Signal *signal, Lock *lock) { pthread_cond_wait(signal, lock); }
static void wake_all(Signal *signal) { pthread_cond_broadcast(signal); }
static bool start_thread(Thread *thread, void *(*work)(void *), void *argument) {
  return !pthread_create(thread, NULL, work, argument);
}
static void join_thread(Thread thread) { pthread_join(thread, NULL); }
static int give_up_core(void) { return sched_yield(); }

#endif

#if defined(__ANDROID__)
int __android_log_write(int, const char *, const char *);
static inline void warn(const char *text) { __android_log_write(5 /* WARN */, "depute", text); }
#else
static inline void warn(const char *text) {
  write(2, "depute: ", 8), write(2, text, strlen(text)), write(2, "\n", 1);
}
#endif

/* Bytes that start on a cache line. `allocation` is what to free, and NULL on failure. */
typedef struct { void *allocation; uint8_t *start; } Memory;

static Memory allocate(size_t size) {
  size_t alignment = size < 1 << 20 ? 128 : 1 << 16; /* the largest page */
  void *allocation = malloc(size + alignment);
  if (!allocation) return (Memory){0};
  uint8_t *start = (uint8_t *)allocation + -(uintptr_t)allocation % alignment;
#if defined(__linux__)
  /* All its pages at once cost less than a fault for each. Huge pages gain nothing in a run. */
  int madvise(void *, size_t, int);
  if (alignment > 128) madvise(start, size - size % alignment, 23 /* MADV_POPULATE_WRITE */);
#endif
  return (Memory){allocation, start};
}
