/* The threads that share a program's work. They run `simd/codegen/driver.ll`, and come back here
 * only to sleep. */

typedef struct Pool Pool;
typedef struct { Pool *pool; int64_t number; Thread thread; } Worker;

struct Pool {
  Memory state; /* as `simd/native/pool_state.py` lays it out */
  Lock lock;
  Signal signal;
  atomic_int sleepers;
  uint64_t calls; /* how often they have been woken */
  bool is_closing;
  int count;
  Worker workers[MAX_THREADS];
};

#define DRIVER(function, ...) ((SYSTEM_V void (*)(__VA_ARGS__))(uintptr_t)(library_code + function))

static void *work(void *argument) {
  Worker *worker = argument;
  Pool *pool = worker->pool;
  for (uint64_t seen = 0;;) {
    acquire(&pool->lock);
    pool->sleepers++;
    while (pool->calls == seen && !pool->is_closing) await(&pool->signal, &pool->lock);
    pool->sleepers--;
    seen = pool->calls;
    bool is_closing = pool->is_closing;
    release(&pool->lock);
    if (is_closing) return NULL;
    DRIVER(FOLLOW, void *, int64_t)(pool->state.start, worker->number);
  }
}

/* The pool is zeroed. If a thread is not to be had, the others take its share. */
static void open_pool(Pool *pool, int threads) {
  if (threads < 2 || !(pool->state = allocate((QUEUES + threads) * LINE)).allocation) return;
  memset(pool->state.start, 0, (QUEUES + threads) * LINE);
  int64_t settings[] = {threads, (intptr_t)give_up_core};
  memcpy(pool->state.start, settings, sizeof settings);
  start_lock(&pool->lock, &pool->signal);
  for (; pool->count < threads - 1; pool->count++) {
    Worker *worker = &pool->workers[pool->count];
    worker->pool = pool, worker->number = pool->count + 1;
    if (!start_thread(&worker->thread, work, worker)) break;
  }
}

static void close_pool(Pool *pool) {
  if (!pool->state.allocation) return;
  acquire(&pool->lock);
  pool->is_closing = true;
  wake_all(&pool->signal);
  release(&pool->lock);
  for (int i = 0; i < pool->count; i++) join_thread(pool->workers[i].thread);
  end_lock(&pool->lock, &pool->signal);
  free(pool->state.allocation);
}

static void run_job(Pool *pool, void *job, bool is_shared) {
  if (!is_shared || !pool->count) {
    DRIVER(RUN_ALONE, void *)(job);
    return;
  }
  if (pool->sleepers) {
    acquire(&pool->lock);
    pool->calls++;
    wake_all(&pool->signal);
    release(&pool->lock);
  }
  DRIVER(LEAD, void *, void *)(pool->state.start, job);
}
