/* The layout of the LiteRT structures that a delegate sees, as far as this one reads them. They are
 * declared in LiteRT's `tflite/core/c/common.h`, and only ever grow at the end. */

enum { LITERT_OK, LITERT_ERROR };
enum { CUSTOM = 32 };                                                /* of TfLiteBuiltinOperator */
enum { READ_ONLY = 1, ARENA, PERSISTENT_ARENA, DYNAMIC };            /* of TfLiteAllocationType */
enum { AFFINE = 1, BLOCKWISE = 2 };                                  /* of TfLiteQuantizationType */
enum { ALLOWS_DYNAMIC_TENSORS = 1, REQUIRES_PROPAGATED_SHAPES = 2 }; /* of TfLiteDelegateFlags */

typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct { int size, data[]; } IntArray;
typedef struct { int size; float data[]; } FloatArray;
typedef struct { FloatArray *scales; IntArray *zero_points; int axis; } Affine;
typedef struct { int scales, zero_points, size; } Blockwise;
typedef struct { int is_sparse, size; IntArray *segments, *indices; } SparseLevel;
typedef struct { IntArray *traversal_order, *block_map; SparseLevel *levels; int count; } Sparsity;

typedef struct {
  int type;
  void *data;
  IntArray *dims;
  float scale;
  int zero_point, allocation_type;
  size_t bytes;
  const void *allocation, *name, *delegate;
  int buffer_handle;
  bool is_stale, is_variable;
  struct { int type; void *parameters; } quantization;
  Sparsity *sparsity;
  const IntArray *dims_signature;
} Tensor;

typedef struct {
  IntArray *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data, *custom_options;
  int custom_options_size;
} Node;

typedef struct {
  void *(*init)(Context *, const char *parameters, size_t);
  void (*free)(Context *, void *);
  int (*prepare)(Context *, Node *);
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int builtin_code;
  const char *custom_name;
  int version;
  void *registration_external, *async_kernel;
  uint64_t inplace_operator;
  void *room_to_grow[8]; /* it is passed by value */
} Registration;

typedef struct { Delegate *delegate; IntArray *nodes, *inputs, *outputs; } DelegateParams;

struct Context {
  size_t tensor_count;
  int (*get_execution_plan)(Context *, IntArray **);
  Tensor *tensors;
  void *impl;
  int (*resize_tensor)(Context *, Tensor *, IntArray *);
  void (*report_error)(Context *, const char *, ...);
  void *add_tensors;
  int (*get_node)(Context *, int, Node **, Registration **);
  int (*replace_nodes)(Context *, Registration, const IntArray *, Delegate *);
  int recommended_threads;
  void *get_external_context, *set_external_context;
  bool allows_float16;
  void *profiler, *for_microcontrollers[5];
  int (*preview_partitions)(Context *, const IntArray *, DelegateParams **, int *);
};

struct Delegate {
  void *data;
  int (*prepare)(Context *, Delegate *);
  void *buffer_functions[3];
  int64_t flags;
  void *opaque_builder, *room_to_grow[8];
};
