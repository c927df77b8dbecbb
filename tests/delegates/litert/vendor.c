// A stand-in for a vendor's LiteRT delegate. It takes float32 vectors through these operators:
//   ADD                 of equal shapes, with no activation
//   vendor-scale        times the float in its custom options
//   vendor-accumulate   adds its input to its variable, in place, and gives the sum
// Its options: "offset" is added to every result, and "fail" is create, claim, prepare or invoke.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef SCALE_NAME
#define SCALE_NAME "vendor-scale"
#endif

// The leading fields of LiteRT's structures, as tflite/core/c/common.h lays them out.
typedef struct { int size, data[]; } Ints;
typedef struct {
  int type; float *data; Ints *dims; float scale; int zero_point, allocation_type; size_t bytes;
  const void *allocation, *name, *delegate; int handle; bool is_stale, is_variable;
  struct { int type; void *params; } quantization; const void *sparsity, *signature;
} Tensor;
typedef struct {
  Ints *inputs, *outputs, *intermediates, *temporaries; void *user_data, *builtin_data;
  const void *custom_options; int custom_size;
} Node;
typedef struct Context Context;
typedef struct {
  void *(*init)(Context *, const char *, size_t); void (*free)(Context *, void *);
  int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *); void *profiling_string;
  int32_t builtin_code; const char *custom_name; int version; void *external, *async_kernel;
  uint64_t in_place;
} Registration;
typedef struct Delegate {
  void *data; int (*claim)(Context *, struct Delegate *); void *buffer_functions[3];
  int64_t flags; void *opaque_builder;
  char fail[16]; float offset; int kernels;  // the stand-in's own
} Delegate;
struct Context {
  size_t tensor_count; int (*plan)(Context *, Ints **); Tensor *tensors; void *impl, *resize;
  void (*report)(Context *, const char *, ...); void *add_tensors;
  int (*node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *); int threads;
};
typedef struct { Delegate *delegate; Ints *nodes; } Parameters;
enum { OK, ERROR, FLOAT32 = 1, BUILTIN_ADD = 0, ALLOWS_DYNAMIC_TENSORS = 1 };

typedef enum { OTHER, ADD, SCALE, ACCUMULATE } Kind;
typedef struct { Delegate *owner; Kind kind; int x, other, y; float factor; } Kernel;

// For the tests to read.
int live_delegates, live_kernels, kernels_made, last_threads, last_custom_size;

static bool fails(Context *context, Delegate *delegate, const char *stage) {
  if (strcmp(delegate->fail, stage)) return false;
  context->report(context, "the board fell over in %s", stage);
  return true;
}

static Kind kind_of(Context *context, Node *node, Registration *op) {
  if (op->custom_name && !strcmp(op->custom_name, SCALE_NAME)) return SCALE;
  if (op->custom_name && !strcmp(op->custom_name, "vendor-accumulate")) return ACCUMULATE;
  if (op->builtin_code != BUILTIN_ADD || *(int *)node->builtin_data) return OTHER;
  Tensor *a = context->tensors + node->inputs->data[0];
  Tensor *b = context->tensors + node->inputs->data[1];
  return a->type == FLOAT32 && a->bytes == b->bytes ? ADD : OTHER;
}

static void *init(Context *context, const char *buffer, size_t length) {
  const Parameters *parameters = (const Parameters *)buffer;
  Node *node;
  Registration *op;
  context->node(context, parameters->nodes->data[0], &node, &op);
  Kernel *kernel = malloc(sizeof *kernel);
  int *inputs = node->inputs->data;
  *kernel = (Kernel){parameters->delegate, kind_of(context, node, op), inputs[0],
                     inputs[node->inputs->size - 1], node->outputs->data[0]};
  if (node->custom_size == sizeof(float)) memcpy(&kernel->factor, node->custom_options, 4);
  kernel->owner->kernels++, live_kernels++, kernels_made++;
  last_threads = context->threads, last_custom_size = node->custom_size;
  return kernel;
}

static void release(Context *context, void *kernel) {
  ((Kernel *)kernel)->owner->kernels--, live_kernels--;
  free(kernel);
}

static int prepare(Context *context, Node *node) {
  return fails(context, ((Kernel *)node->user_data)->owner, "prepare");
}

static int invoke(Context *context, Node *node) {
  Kernel *kernel = node->user_data;
  Tensor *tensors = context->tensors;
  float *x = tensors[kernel->x].data, *other = tensors[kernel->other].data;
  if (kernel->kind == ACCUMULATE && !tensors[kernel->other].is_variable) return ERROR;
  for (size_t i = 0; i < tensors[kernel->y].bytes / sizeof(float); i++) {
    float y = kernel->kind == SCALE ? x[i] * kernel->factor : x[i] + other[i];
    if (kernel->kind == ACCUMULATE) other[i] = y;
    tensors[kernel->y].data[i] = y + kernel->owner->offset;
  }
  return fails(context, kernel->owner, "invoke");
}

// Like Coral's, it makes a kernel for each node.
static int claim(Context *context, Delegate *delegate) {
  Ints *plan;
  if (fails(context, delegate, "claim") || context->plan(context, &plan)) return ERROR;
  int count = plan->size, indices[count];
  memcpy(indices, plan->data, sizeof indices);
  for (int i = 0; i < count; i++) {
    Node *node;
    Registration *op, kernel = {init, release, prepare, invoke, .custom_name = "vendor"};
    int one[] = {1, indices[i]};
    context->node(context, indices[i], &node, &op);
    if (kind_of(context, node, op) && context->replace(context, kernel, (Ints *)one, delegate))
      return ERROR;
  }
  return OK;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count,
                                        void (*report)(const char *)) {
  Delegate made = {.claim = claim, .flags = ALLOWS_DYNAMIC_TENSORS};
  for (size_t i = 0; i < count; i++) {
    if (!strcmp(keys[i], "offset")) made.offset = atof(values[i]);
    if (!strcmp(keys[i], "fail")) strncpy(made.fail, values[i], sizeof made.fail - 1);
  }
  if (!strcmp(made.fail, "create")) {
    report("no board is plugged in");
    return NULL;
  }
  live_delegates++;
  return memcpy(malloc(sizeof made), &made, sizeof made);
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (!delegate) return;
  if (delegate->kernels) abort();  // an interpreter has outlived it
  live_delegates--;
  free(delegate);
}
