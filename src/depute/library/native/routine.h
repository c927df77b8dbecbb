/* Runs a routine: a list of instructions, which `payload/plan.py` describes. */

typedef struct {
  Pool pool;
  /* Only while it is being set up. */
  Inflater *inflater;
  /* Where each slot starts. An address is a slot and an offset. */
  uintptr_t slots[];
} Machine;

static const char NO_MEMORY[] = "there is not enough memory";

static inline void *locate(const Machine *machine, const int64_t *address) {
  return (void *)(machine->slots[address[0]] + address[1]);
}

/* The arguments are the number of regions and of entries, the regions' addresses, and three
 * columns: how far each entry is from the last, its region, and how far that region moves first. */
static void fill_table(const Machine *machine, uintptr_t *table, const int64_t *arguments) {
  int64_t regions = arguments[0], count = arguments[1];
  const int64_t *steps = arguments + 2 + 2 * regions, *which = steps + count, *moves = which + count;
  uintptr_t *places = (uintptr_t *)machine->slots[SCRATCH];
  for (int64_t i = 0; i < regions; i++) places[i] = (uintptr_t)locate(machine, arguments + 2 + 2 * i);
  for (int64_t i = 0; i < count; i++) *(table += steps[i]) = places[which[i]] += moves[i];
}

/* The messages lie one after another. */
static const char *take_fault(int32_t *number, const char *messages) {
  if (!*number) return NULL;
  while (--*number) messages += strlen(messages) + 1;
  return messages;
}

/* Returns what went wrong, or NULL. */
static const char *run_routine(Machine *machine, const int64_t *routine) {
#define AT(position) locate(machine, a + (position))
  int64_t passes = 0;
  for (const int64_t *next = routine;;) {
    const int64_t *a = next + 2, operation = next[0];
    const char *fault;
    next = a + next[1];
    switch (operation) {
      case END: return NULL;
      case RUN: run_job(&machine->pool, AT(0), a[2]); break;
      case CHECK: if ((fault = take_fault(AT(0), AT(2)))) return fault; break;
      case COPY: memcpy(AT(0), AT(2), a[4]); break;
      case FILL: memset(AT(0), (int)a[2], a[3]); break;
      case TABLE: fill_table(machine, AT(0), a + 2); break;
      case JUMP_IF: if (!memcmp(AT(1), a + 4, a[3])) next = routine + a[0]; break;
      case JUMP:
        if (routine + a[0] < next && ++passes > MAX_PASSES)
          return "loops went round over " TEXT(MAX_PASSES) " times";
        next = routine + a[0];
        break;
      case INFLATE: inflate_into(AT(0), AT(2), machine->inflater); break;
      case GATHER: gather(AT(0), AT(2), a[4], a[5], a + 6); break;
      case SCATTER: scatter(memset(AT(0), 0, a[4]), AT(2), a[5], a[6], AT(7)); break;
      case WIDEN: widen(AT(0), AT(2), a[4], a[5]); break;
      case DEQUANTIZE: dequantize(AT(0), AT(2), a[4], a[5], a[6], a[7], AT(8), AT(10)); break;
      case RESCALE: rescale(AT(0), AT(2), a[4], *(const AnyFloat *)(a + 5), *(const AnyFloat *)(a + 6)); break;
      case PACK:
        if (!pack(AT(0), AT(2), (const Packing *)(a + 10), (PackingTables){AT(4), AT(6), AT(8)}))
          return NO_MEMORY;
        break;
    }
  }
#undef AT
}
