/* The LiteRT delegate. It takes a graph only if that is one of `graphs`, weights and all. */

typedef struct {
  Delegate base;
  int threads;
  bool falls_back;
  atomic_int nodes_taken;
  /* Held while a graph is taken over, since a kernel finds its takeover only here. */
  Lock lock;
  Signal unused;
  Takeover *current;
} OwnDelegate;

static const char OTHER_MODEL[] = TEXT(NAME) " takes nothing: it was exported from another model";
static const char OTHER_CONTENTS[] =
    TEXT(NAME) " takes nothing: it was exported for other weights, options or input shapes";
static const char OTHER_PARTITIONS[] =
    TEXT(NAME) " takes nothing: LiteRT's options make it divide the graph in another way";
static const char NOT_FIRST[] = TEXT(NAME) " takes nothing: another delegate came before it";

static void *start_kernel(Context *context, const char *parameters, size_t size) {
  (void)context, (void)size;
  Takeover *takeover = ((OwnDelegate *)((const DelegateParams *)parameters)->delegate)->current;
  takeover->users++;
  return &takeover->kernels[takeover->given++];
}

/* Kernels were compiled for the partitions that LiteRT's algorithm gives by default. */
static bool divides_as_expected(Context *context, const IntArray *nodes, const Graph *graph) {
  DelegateParams *partitions;
  int count;
  if (context->preview_partitions(context, nodes, &partitions, &count)) return false;
  uint64_t hash = 0;
  for (int i = 0; i < count; i++) hash = hash_array(hash_array(hash, partitions[i].nodes), partitions[i].outputs);
  return hash == graph->partitions;
}

/* Does all that can fail while LiteRT's graph is still as it was. Returns why it cannot be taken. */
static const char *get_ready(Takeover *takeover, IntArray *nodes, Context *context, int threads) {
  const Graph *graph = takeover->graph;
  const int64_t *next = takeover->inputs = takeover->recipe = read_numbers(&graph->recipe);
  takeover->hidden_counts = calloc(graph->node_count, sizeof(int));
  if (!next || !takeover->hidden_counts || !give_slots(&takeover->instance, 2 * graph->tensor_count)) return NO_MEMORY;
  if (!inputs_fit(context, next, true)) return OTHER_CONTENTS;
  for (int64_t left = *next++; left--;) next = after(after(next + 1));
  if (!has_options(context, &next) || hash_tensors(context, &next) != graph->tensors) return OTHER_CONTENTS;
  for (int i = 0; i < graph->partition_count; i++) {
    takeover->kernels[i] = (Kernel){takeover, next, after(next)};
    for (int64_t left = *next++; left--;) nodes->data[nodes->size++] = (int)*next++;
    for (int64_t left = *next++; left--;) next = after(next + 2);
  }
  if (!divides_as_expected(context, nodes, graph)) return OTHER_PARTITIONS;
  uintptr_t *data = takeover->instance.machine->slots + TENSORS, *scales = data + graph->tensor_count;
  for (int i = 0; i < graph->tensor_count; i++) { /* constants stay where they are */
    const Tensor *tensor = &context->tensors[i];
    const Affine *grid = tensor->quantization.type == AFFINE ? tensor->quantization.parameters : NULL;
    data[i] = (uintptr_t)tensor->data, scales[i] = grid && grid->scales ? (uintptr_t)grid->scales->data : 0;
  }
  return open_instance(&takeover->instance, graph->plans, threads);
}

/* Returns why it took nothing. `*status` is set only if LiteRT's graph was changed. */
static const char *take_over(OwnDelegate *self, Context *context, const Graph *graph, int *status) {
  Takeover *takeover = calloc(1, sizeof *takeover + graph->partition_count * sizeof(Kernel));
  IntArray *nodes = calloc(1 + graph->node_count, sizeof(int));
  if (!takeover || !nodes) return free(takeover), free(nodes), NO_MEMORY;
  takeover->graph = graph, takeover->get_node = context->get_node, takeover->users = 1;
  takeover->falls_back = self->falls_back;
  const char *reason = get_ready(takeover, nodes, context, self->threads ? self->threads : context->recommended_threads);
  if (!reason) {
    Registration kernel = {.init = start_kernel, .free = end_kernel, .prepare = prepare_kernel,
                           .invoke = invoke_kernel, .custom_name = "depute " TEXT(NAME), .version = 1};
    acquire(&self->lock);
    self->current = takeover;
    /* Not before now, since LiteRT's own kernels may be unable to prepare another model. */
    if (self->falls_back) self->base.flags |= REQUIRES_PROPAGATED_SHAPES;
    *status = context->replace_nodes(context, kernel, nodes, &self->base);
    release(&self->lock);
    if (*status == LITERT_OK) self->nodes_taken += nodes->size;
  }
  let_go(takeover), free(nodes);
  return reason;
}

/* LiteRT calls it for each subgraph. To decline is no failure. */
static int prepare_delegate(Context *context, Delegate *delegate) {
  IntArray *nodes;
  int status = context->get_execution_plan(context, &nodes);
  if (status) return status;
  uint64_t structure = hash_structure(context, nodes);
  const char *reason = OTHER_MODEL;
  for (int i = 0; i < nodes->size; i++)
    if (nodes->data[i] != i) reason = NOT_FIRST;
  for (const Graph *graph = graphs; reason && graph < graphs + COUNT(graphs); graph++) {
    if (graph->structure != structure || (size_t)graph->tensor_count > context->tensor_count) continue;
    reason = graph->partition_count ? take_over((OwnDelegate *)delegate, context, graph, &status) : NULL;
  }
  if (reason) warn(reason == NO_MEMORY ? TEXT(NAME) " takes nothing: there is not enough memory" : reason);
  return status;
}

EXPORTED Delegate *PUBLIC(_delegate_create)(int num_threads) {
  OwnDelegate *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  /* Without the flag, LiteRT would fail on a model whose shapes vary before this could decline it. */
  self->base = (Delegate){.data = self, .prepare = prepare_delegate, .flags = ALLOWS_DYNAMIC_TENSORS};
  self->falls_back = FALLS_BACK;
  self->threads = num_threads > 0 ? num_threads : 0;
  start_lock(&self->lock, &self->unused);
  return &self->base;
}

EXPORTED void PUBLIC(_delegate_destroy)(Delegate *delegate) {
  OwnDelegate *self = (OwnDelegate *)delegate;
  if (self) end_lock(&self->lock, &self->unused);
  free(self);
}

EXPORTED int PUBLIC(_delegate_nodes_taken)(Delegate *delegate) {
  return delegate ? ((OwnDelegate *)delegate)->nodes_taken : 0;
}

#if SHARED /* two static libraries in one app could not both have these */

/* A whole number of up to four digits, or -2. */
static int parse_count(const char *text) {
  if (!strcmp(text, "-1")) return -1;
  int count = 0, digits = 0;
  for (; *text >= '0' && *text <= '9' && digits < 4; text++, digits++) count = 10 * count + *text - '0';
  return digits && !*text ? count : -2;
}

EXPORTED Delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                                 size_t count, void (*report_error)(const char *)) {
  int threads = 0;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(keys[i], "num_threads") || (threads = parse_count(values[i])) == -2) {
      (report_error ? report_error : warn)(TEXT(NAME) " has one option, num_threads, which is a whole number");
      return NULL;
    }
  }
  Delegate *delegate = PUBLIC(_delegate_create)(threads);
  /* Only TfLiteExternalDelegateCreate gives no reporter. It copies the flags, and misses a change. */
  if (delegate && !report_error) ((OwnDelegate *)delegate)->falls_back = false;
  return delegate;
}

EXPORTED void tflite_plugin_destroy_delegate(Delegate *delegate) { PUBLIC(_delegate_destroy)(delegate); }

#endif
