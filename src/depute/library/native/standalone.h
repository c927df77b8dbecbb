/* The interface that runs the whole model with no runtime. The exported header documents it. */

enum { OK, BAD_ARGUMENT, FAILED };
enum { RUN_MODEL, RESET_STATE }; /* its routines */

typedef struct { Instance instance; const char *fault; } Standalone;

EXPORTED void PUBLIC(_destroy)(Standalone *self) {
  if (self) close_instance(&self->instance);
  free(self);
}

EXPORTED void PUBLIC(_reset)(Standalone *self) {
  if (self) call_routine(&self->instance, RESET_STATE);
}

EXPORTED Standalone *PUBLIC(_create)(int num_threads) {
  Standalone *self = calloc(1, sizeof *self);
  if (!self || !give_slots(&self->instance, INPUTS + OUTPUTS) ||
      open_instance(&self->instance, standalone_plans, num_threads)) {
    PUBLIC(_destroy)(self);
    return NULL;
  }
  PUBLIC(_reset)(self);
  return self;
}

/* `buffers` has the inputs and then the outputs. */
static const char *check_buffers(const uintptr_t *buffers) {
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    if (!buffer_sizes[i]) continue;
    if (!buffers[i]) return "an input or an output is NULL";
    for (int j = 0; i >= INPUTS && j < i; j++)
      if (buffer_sizes[j] && buffers[i] < buffers[j] + buffer_sizes[j] && buffers[j] < buffers[i] + buffer_sizes[i])
        return "an output overlaps an input or another output";
  }
  return NULL;
}

EXPORTED int PUBLIC(_run)(Standalone *self, const void *const *inputs, void *const *outputs) {
  if (!self) return BAD_ARGUMENT;
  uintptr_t *buffers = self->instance.machine->slots + TENSORS;
  for (int i = 0; i < INPUTS; i++) buffers[i] = inputs ? (uintptr_t)inputs[i] : 0;
  for (int i = 0; i < OUTPUTS; i++) buffers[INPUTS + i] = outputs ? (uintptr_t)outputs[i] : 0;
  if ((self->fault = check_buffers(buffers))) return BAD_ARGUMENT;
  return (self->fault = call_routine(&self->instance, RUN_MODEL)) ? FAILED : OK;
}

EXPORTED const char *PUBLIC(_error)(const Standalone *self) {
  return !self ? "the instance is NULL" : self->fault ? self->fault : "";
}

EXPORTED const char *PUBLIC(_instruction_set)(const Standalone *self) {
  return self ? self->instance.instruction_set : "";
}
