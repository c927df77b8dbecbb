/* The model on its own. An instance is for one thread at a time, and instances share nothing. */

/* The numbers are those of LiteRT's TfLiteType. */
typedef enum {
@types
} @{name}_type;

/* A tensor is dense, with its last axis varying fastest. If `scale` is not 0 it is quantized, and
 * an element stands for (element - zero_point) * scale. */
typedef struct {
  const char *name, *signature_name; /* the second is "" if the model has no signature */
  @{name}_type type;
  int rank;
  int32_t shape[@rank];
  size_t bytes;
  float scale;
  int32_t zero_point;
} @{name}_tensor;

@inputs

@outputs

enum {
  @{NAME}_OK = 0,
  @{NAME}_BAD_ARGUMENT = 1, /* a pointer is NULL, or an output overlaps another buffer */
  @{NAME}_FAILED = 2        /* the values are at fault, such as an index that is out of range */
};

typedef struct @name @name;

/* Packs the weights for this CPU, and starts up to 16 threads, counting the caller's. Returns NULL
 * if there is not enough memory, or the CPU is an x86 without SSE4.1. */
@name *@{name}_create(int num_threads);

/* Reads a buffer for each input and fills one for each output, in the order of the tables above.
 * They need no alignment. It allocates nothing. Returns @{NAME}_OK, or another status. */
int @{name}_run(@name *instance, const void *const *inputs, void *const *outputs);

/* Says why the last run failed, or is "". */
const char *@{name}_error(const @name *instance);

/* Puts a streaming model's state back to what it was before the first run. */
void @{name}_reset(@name *instance);

/* The kernels that were chosen for this CPU, such as "neon-dot" or "avx2". */
const char *@{name}_instruction_set(const @name *instance);

/* Stops its threads and frees it. NULL is allowed. */
void @{name}_destroy(@name *instance);
