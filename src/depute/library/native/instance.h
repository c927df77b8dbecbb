/* One graph, with its weights packed for this CPU, its memory and its threads. */

typedef struct {
  const char *instruction_set;
  Memory memory;
  /* First where each routine starts, and then the routines. */
  int64_t *routines;
  Machine *machine;
} Instance;

/* The fastest that this CPU has and `DEPUTE_ISA` allows, or -1. */
static int choose_instruction_set(void) {
  const char *cap = getenv("DEPUTE_ISA");
  int features = cpu_features(), best = -1;
  for (int i = 0; i < (int)COUNT(instruction_sets); i++) {
    if (!(instruction_sets[i].features & ~features)) best = i;
    if (cap && !strcmp(cap, instruction_sets[i].name)) break;
  }
  return best;
}

/* Numbers are stored with the sign in the lowest bit, in groups of 7 bits, and deflated. The caller
 * frees them. NULL if there is not enough memory. */
static int64_t *read_numbers(const Numbers *stored) {
  int64_t *numbers = malloc((stored->count + 1) * sizeof *numbers);
  Inflater *inflater = malloc(sizeof *inflater + stored->size);
  if (!numbers || !inflater) return free(numbers), free(inflater), NULL;
  uint8_t *next = (uint8_t *)(inflater + 1);
  inflate_into(next, library_data + stored->offset, inflater);
  for (int64_t i = 0; i < stored->count; i++) {
    uint64_t bits = 0;
    int shift = 0;
    do bits |= (uint64_t)(*next & 127) << shift, shift += 7;
    while (*next++ & 128);
    numbers[i] = (int64_t)(bits >> 1 ^ -(bits & 1));
  }
  free(inflater);
  return numbers;
}

/* The instance is zeroed. Its caller fills the slots of the model's constants, if it has them. */
static bool give_slots(Instance *instance, int64_t tensors) {
  return (instance->machine = calloc(1, sizeof(Machine) + (TENSORS + tensors) * sizeof(uintptr_t)));
}

/* Returns what went wrong, or NULL. Either way, the instance has to be closed. */
static const char *open_instance(Instance *instance, const Plans plans, int threads) {
  int chosen = choose_instruction_set();
  if (chosen < 0) return "this CPU is too old";
  const Plan *plan = &plans[chosen][threads > 1];
  Machine *machine = instance->machine;
  instance->instruction_set = instruction_sets[chosen].name;
  instance->memory = allocate(plan->kept + plan->scratch);
  instance->routines = read_numbers(&plan->routines);
  machine->inflater = malloc(sizeof(Inflater));
  Memory temporary = allocate(plan->temporary);
  int64_t *setup = read_numbers(&plan->setup);
  const char *fault = NO_MEMORY;
  if (instance->memory.start && instance->routines && machine->inflater && temporary.start && setup) {
    machine->slots[CODE] = (uintptr_t)library_code;
    machine->slots[DATA] = (uintptr_t)library_data;
    machine->slots[KEPT] = (uintptr_t)instance->memory.start;
    machine->slots[SCRATCH] = machine->slots[KEPT] + plan->kept;
    machine->slots[TEMPORARY] = (uintptr_t)temporary.start;
    fault = run_routine(machine, setup);
  }
  free(setup), free(temporary.allocation), free(machine->inflater);
  if (!fault && plan->is_shared) open_pool(&machine->pool, MIN(threads, MAX_THREADS));
  return fault;
}

static const char *call_routine(Instance *instance, int64_t number) {
  return run_routine(instance->machine, instance->routines + instance->routines[number]);
}

static void close_instance(Instance *instance) {
  if (instance->machine) close_pool(&instance->machine->pool);
  free(instance->machine), free(instance->routines), free(instance->memory.allocation);
}
