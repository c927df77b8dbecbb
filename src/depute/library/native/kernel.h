/* The node that stands for a partition in LiteRT's graph. It runs the generated code, or, once the
 * app has resized an input, the nodes that it replaced. */

typedef struct Takeover Takeover;

/* Lists in the recipe start with their length, and so does a shape. */
typedef struct {
  Takeover *takeover;
  const int64_t *nodes;
  const int64_t *tensors; /* for each: its index, whether it is an output, and its shape */
} Kernel;

/* One graph of one interpreter. It lasts until LiteRT has freed the last of its kernels. */
struct Takeover {
  Instance instance;
  const Graph *graph;
  int64_t *recipe;
  const int64_t *inputs; /* for each: its index, the shape that was exported, and the file's */
  int (*get_node)(Context *, int, Node **, Registration **); /* LiteRT shows it only for a while */
  int *hidden_counts; /* for each node */
  int users, given;
  bool falls_back, is_resized, has_warned;
  Kernel kernels[];
};

static void let_go(Takeover *takeover) {
  if (--takeover->users) return;
  close_instance(&takeover->instance);
  free(takeover->recipe), free(takeover->hidden_counts), free(takeover);
}

static void end_kernel(Context *context, void *kernel) { (void)context, let_go(((Kernel *)kernel)->takeover); }

static int fail(Context *context, const char *fault) {
  context->report_error(context, "%s: %s", TEXT(NAME), fault);
  return LITERT_ERROR;
}

static const int64_t *after(const int64_t *list) { return list + 1 + list[0]; }

static bool has_shape(const Tensor *tensor, const int64_t *shape) {
  bool is_same = tensor->dims && tensor->dims->size == shape[0];
  for (int i = 0; is_same && i < shape[0]; i++) is_same = tensor->dims->data[i] == shape[1 + i];
  return is_same;
}

static bool inputs_fit(const Context *context, const int64_t *inputs, bool or_as_in_the_file) {
  const int64_t *entry = inputs + 1;
  for (int64_t left = inputs[0]; left--; entry = after(after(entry + 1))) {
    const Tensor *tensor = &context->tensors[entry[0]];
    if (!has_shape(tensor, entry + 1) && !(or_as_in_the_file && has_shape(tensor, after(entry + 1)))) return false;
  }
  return true;
}

static bool contains(const IntArray *array, int value) {
  for (int i = 0; i < array->size; i++)
    if (array->data[i] == value) return true;
  return false;
}

typedef struct { Node *node; Registration *registration; } Replaced;

static Replaced replaced(Context *context, const Takeover *takeover, int64_t index) {
  Replaced found;
  takeover->get_node(context, (int)index, &found.node, &found.registration);
  return found;
}

/* LiteRT prepares the replaced nodes too, as far as the first whose result has no shape yet. */
static bool are_all_prepared(Context *context, const Takeover *takeover) {
  for (int i = 0; takeover->falls_back && i < takeover->graph->node_count; i++) {
    Replaced each = replaced(context, takeover, i);
    if (!each.registration->invoke) return false;
    for (int j = 0; j < each.node->outputs->size; j++)
      if (context->tensors[each.node->outputs->data[j]].allocation_type == DYNAMIC) return false;
  }
  return takeover->falls_back;
}

/* Counts the tensors that only the replaced nodes use, and lists them if there is a `list`. */
static int list_inner_tensors(Context *context, const Node *own, int *list) {
  const Kernel *kernel = own->user_data;
  int count = 0;
  for (const int64_t *index = kernel->nodes + 1; index < after(kernel->nodes); index++) {
    const Node *node = replaced(context, kernel->takeover, *index).node;
    const IntArray *groups[] = {node->outputs, node->temporaries};
    for (int g = 0; g < 2; g++) {
      for (int i = 0; i < groups[g]->size; i++) {
        if (contains(own->outputs, groups[g]->data[i])) continue;
        if (list) list[count] = groups[g]->data[i];
        count++;
      }
    }
  }
  return count;
}

static const char OTHER_SHAPES[] = "it was exported for other shapes: resize without this delegate";

/* As its own temporaries, LiteRT gives those tensors memory. */
static int prepare_replaced(Context *context, Node *own) {
  if (!are_all_prepared(context, ((Kernel *)own->user_data)->takeover)) return fail(context, OTHER_SHAPES);
  IntArray *temporaries = calloc(1 + list_inner_tensors(context, own, NULL), sizeof(int));
  if (!temporaries) return fail(context, NO_MEMORY);
  temporaries->size = list_inner_tensors(context, own, temporaries->data);
  free(own->temporaries);
  own->temporaries = temporaries; /* LiteRT frees it */
  return LITERT_OK;
}

/* LiteRT would take a replaced node's temporaries to be unused, and set their sizes to 0 for good. */
static void hide_temporaries(Context *context, const Kernel *kernel) {
  for (const int64_t *index = kernel->nodes + 1; index < after(kernel->nodes); index++) {
    IntArray *hidden = replaced(context, kernel->takeover, *index).node->temporaries;
    kernel->takeover->hidden_counts[*index] = hidden->size, hidden->size = 0;
  }
}

/* Whether each that is in an arena and has elements has memory too. LiteRT's kernels do not look. */
static bool have_memory(const Context *context, const IntArray *indices) {
  for (int i = 0; i < indices->size; i++) {
    const Tensor *tensor = &context->tensors[indices->data[i]];
    bool is_in_arena = tensor->allocation_type == ARENA || tensor->allocation_type == PERSISTENT_ARENA;
    if (is_in_arena && !tensor->data && tensor->dims && tensor->dims->size && !contains(tensor->dims, 0)) return false;
  }
  return true;
}

static int invoke_replaced(Context *context, const Kernel *kernel) {
  if (!kernel->takeover->has_warned)
    warn(TEXT(NAME) " leaves its nodes to LiteRT's plain kernels: it was exported for other input shapes");
  kernel->takeover->has_warned = true;
  int status = LITERT_OK;
  for (const int64_t *index = kernel->nodes + 1; !status && index < after(kernel->nodes); index++) {
    Replaced each = replaced(context, kernel->takeover, *index);
    each.node->temporaries->size = kernel->takeover->hidden_counts[*index];
    bool is_ready = have_memory(context, each.node->temporaries) && have_memory(context, each.node->outputs);
    status = is_ready ? each.registration->invoke(context, each.node) : fail(context, OTHER_SHAPES);
    each.node->temporaries->size = 0;
  }
  return status;
}

static int prepare_generated(Context *context, const Kernel *kernel) {
  const int64_t *entry = kernel->tensors + 1;
  for (int64_t left = kernel->tensors[0]; left--; entry = after(entry + 2)) {
    Tensor *tensor = &context->tensors[entry[0]];
    bool lacks_memory = entry[1] && tensor->allocation_type == DYNAMIC && !tensor->data;
    if (has_shape(tensor, entry + 2) && !lacks_memory) continue;
    if (!entry[1]) return fail(context, OTHER_SHAPES);
    IntArray *dims = calloc(1 + entry[2], sizeof(int)); /* LiteRT frees it */
    if (!dims) return fail(context, NO_MEMORY);
    for (; dims->size < entry[2]; dims->size++) dims->data[dims->size] = (int)entry[3 + dims->size];
    if (context->resize_tensor(context, tensor, dims)) return LITERT_ERROR;
  }
  return LITERT_OK;
}

static int prepare_kernel(Context *context, Node *node) {
  const Kernel *kernel = node->user_data;
  bool is_resized = kernel->takeover->is_resized = !inputs_fit(context, kernel->takeover->inputs, false);
  int status = is_resized ? prepare_replaced(context, node) : prepare_generated(context, kernel);
  if (kernel->takeover->falls_back) hide_temporaries(context, kernel);
  return status;
}

static int invoke_kernel(Context *context, Node *node) {
  const Kernel *kernel = node->user_data;
  if (kernel->takeover->is_resized) return invoke_replaced(context, kernel);
  Instance *instance = &kernel->takeover->instance;
  const int64_t *entry = kernel->tensors + 1;
  for (int64_t left = kernel->tensors[0]; left--; entry = after(entry + 2)) {
    const Tensor *tensor = &context->tensors[entry[0]];
    if (!has_shape(tensor, entry + 2) || (tensor->bytes && !tensor->data))
      return fail(context, "a tensor has another shape than it was exported for, or no memory");
    instance->machine->slots[TENSORS + entry[0]] = (uintptr_t)tensor->data;
  }
  const char *fault = call_routine(instance, kernel - kernel->takeover->kernels);
  return fault ? fail(context, fault) : LITERT_OK;
}
