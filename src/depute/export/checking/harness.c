/* Runs a library's kernels as a program, where the library cannot be loaded. It takes LiteRT's place
 * for a delegate that leaves no node to LiteRT. `harness.py` says what it reads and writes. */
#include "library.c"

long read(int, void *, size_t);
_Noreturn void exit(int);

static void stop_at(const char *fault) {
  if (fault && *fault) warn(fault), exit(1);
}

static void *zeroed(size_t size) {
  void *bytes = calloc(1, size + 1);
  if (!bytes) stop_at(NO_MEMORY);
  return bytes;
}

static void receive(void *to, size_t size) {
  for (long count; size; size -= count, to = (char *)to + count)
    if ((count = read(0, to, size)) <= 0) stop_at("the input ends early");
}

static void send_back(const void *from, size_t size) {
  for (long count; size; size -= count, from = (const char *)from + count)
    if ((count = write(1, from, size)) <= 0) stop_at("the output was closed");
}

static int64_t next_number(void) {
  int64_t number;
  receive(&number, sizeof number);
  return number;
}

/* These two are for the delegate's graph of that number, or with -1 for the standalone model. */

static Instance *start_graph(int64_t number, void **tensors, int threads) {
#if HAS_STANDALONE
  if (number < 0) return (Instance *)PUBLIC(_create)(threads);
#endif
#if HAS_DELEGATE
  const Graph *graph = &graphs[number];
  Instance *instance = zeroed(sizeof *instance);
  if (!give_slots(instance, 2 * graph->tensor_count)) return NULL;
  memcpy(instance->machine->slots + TENSORS, tensors, 2 * graph->tensor_count * sizeof *tensors);
  stop_at(open_instance(instance, graph->plans, threads));
  return instance;
#endif
  return NULL;
}

static void run_graph(int64_t number, void **tensors, Instance *instance) {
#if HAS_STANDALONE
  if (number < 0 && PUBLIC(_run)((Standalone *)instance, (const void **)tensors, tensors + INPUTS))
    stop_at(PUBLIC(_error)((Standalone *)instance));
#endif
#if HAS_DELEGATE
  for (int i = 0; number >= 0 && i < graphs[number].partition_count; i++) stop_at(call_routine(instance, i));
#endif
}

int main(void) {
  int64_t number = next_number(), threads = next_number(), count = next_number();
  void **tensors = zeroed(count * sizeof *tensors);
  size_t *sizes = zeroed(count * sizeof *sizes);
  for (int64_t i = 0; i < count; i++) {
    sizes[i] = next_number();
    receive(tensors[i] = zeroed(sizes[i]), sizes[i]);
  }
  Instance *instance = start_graph(number, tensors, (int)threads);
  if (!instance) stop_at("it could not be created");
  send_back(instance->instruction_set, strlen(instance->instruction_set) + 1);
  for (int64_t runs = next_number(); runs--;) {
    for (int64_t left = next_number(), i; left--;) i = next_number(), receive(tensors[i], sizes[i]);
    run_graph(number, tensors, instance);
    for (int64_t left = next_number(), i; left--;) i = next_number(), send_back(tensors[i], sizes[i]);
  }
  return 0;
}
