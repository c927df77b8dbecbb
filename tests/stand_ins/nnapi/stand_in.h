/* A strict stand-in for Android's libneuralnetworks.so. It proves results, never speed.
 *
 * The api*.c files have the functions that each API level added, and the library of a level is
 * linked without the later ones. controls.c has what tests steer it with. */
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK, OUT_OF_MEMORY, INCOMPLETE, UNEXPECTED_NULL, BAD_DATA, OP_FAILED, BAD_STATE, UNMAPPABLE };
enum {
    FLOAT32, INT32, UINT32, TENSOR_FLOAT32, TENSOR_INT32, QUANT8, BOOL, QUANT16_SYMM,
    TENSOR_FLOAT16, TENSOR_BOOL8, FLOAT16, PER_CHANNEL, QUANT16, QUANT8_SYMM, QUANT8_SIGNED, TYPES
};
enum {
    ADD = 0, AVERAGE_POOL_2D = 1, CONCATENATION = 2, CONV_2D = 3, DEPTHWISE_CONV_2D = 4,
    DEPTH_TO_SPACE = 5, DEQUANTIZE = 6, FLOOR = 8, FULLY_CONNECTED = 9, L2_NORMALIZATION = 11,
    L2_POOL_2D = 12, LOCAL_RESPONSE_NORMALIZATION = 13, LOGISTIC = 14, MAX_POOL_2D = 17, MUL = 18,
    RELU = 19, RELU1 = 20, RELU6 = 21, RESHAPE = 22, RESIZE_BILINEAR = 23, SOFTMAX = 25,
    SPACE_TO_DEPTH = 26, TANH = 28, BATCH_TO_SPACE_ND = 29, DIV = 30, MEAN = 31, PAD = 32,
    SPACE_TO_BATCH_ND = 33, STRIDED_SLICE = 35, SUB = 36, TRANSPOSE = 37, ABS = 38, ARGMAX = 39,
    ARGMIN = 40, CAST = 45, EXP = 49, GATHER = 51, GROUPED_CONV_2D = 55, LOG = 60, LOG_SOFTMAX = 64,
    MAXIMUM = 65, MINIMUM = 66, NEG = 67, PAD_V2 = 69, POW = 70, PRELU = 71, QUANTIZE = 72,
    REDUCE_MAX = 77, REDUCE_MIN = 78, REDUCE_PROD = 79, REDUCE_SUM = 80, RSQRT = 83, SIN = 85,
    SQRT = 88, TILE = 89, TRANSPOSE_CONV_2D = 91, RESIZE_NEAREST_NEIGHBOR = 94, ELU = 98,
    HARD_SWISH = 99, OPERATIONS = 102
};
enum { MAX_RANK = 8, MAX_COPIED = 128, TOKEN_BYTES = 32, MAX_DEVICES = 8 };

typedef struct { int32_t type; uint32_t rank; const uint32_t *dims; float scale; int32_t zero; } OperandType;
typedef struct { uint32_t axis, count; const float *scales; } ChannelParams;

typedef struct { int rank, dims[MAX_RANK]; } Shape;
typedef enum { UNDEFINED, CONSTANT, OMITTED, INPUT, COMPUTED } Source;
typedef struct {
    int type, zero, channel_axis;
    Shape shape;
    float scale, *channel_scales;
    Source source;
    /* A long constant stays in the caller's memory, which must not change. */
    const void *borrowed;
    uint64_t checksum;
    uint8_t copied[MAX_COPIED];
    /* While it is checked or run: the real numbers that it stands for, or NULL. */
    double *values;
} Operand;
typedef struct { int code, level; uint32_t count, *inputs, output; } Operation;

typedef enum { MEMORY, MODEL, COMPILATION, EXECUTION, BURST, EVENT } Kind;
typedef struct Object { Kind kind; struct Object *next, **used; int used_count, users; } Object;
typedef struct { Object object; uint8_t *base; size_t size; int protection; } Memory;
typedef struct {
    Object object;
    bool is_finished, is_relaxed, is_identified;
    Operand *operands;
    Operation *operations;
    uint32_t operand_count, operation_count, input_count, output_count, *inputs, *outputs;
    uint32_t *order; /* in which the operations can run */
} Model;
typedef struct {
    char name[64], version[64];
    int type, level;
    bool lacks_floats, lacks[OPERATIONS];
} Device;
typedef struct {
    Object object;
    Model *model;
    bool is_finished, is_usable;
    const Device *devices[MAX_DEVICES];
    uint32_t device_count;
    char *cache_file;
} Compilation;
typedef struct { bool is_set; void *data; size_t length; } Argument;
typedef struct {
    Object object;
    Compilation *compilation;
    enum { PREPARATION, COMPUTATION, COMPLETED } state;
    bool is_reusable;
    Argument *inputs, *outputs;
} Execution;
typedef struct { Object object; Compilation *compilation; } Burst;
typedef struct { Object object; Execution *execution; bool is_done; int status; } Event;

/* controls.c */
extern int api_level;
extern Device devices[MAX_DEVICES];
extern uint32_t device_count;
int enter(const char *function, bool can_fail);
void leave(int *);
void note(const char *format, ...);
int violation(int status, const char *where, const char *rule);
void *create(Kind kind, size_t size);
bool is_live(const void *handle, Kind kind);
void use(void *user, const void *used);
bool may_free(void *handle, Kind kind);
void destroy(void *handle);

#define API __attribute__((visibility("default")))
#define RAISES_LEVEL_TO(level) \
    __attribute__((constructor)) static void raise_level(void) { if (api_level < level) api_level = level; }
/* Each function starts with one of these. They hold a lock until it returns. */
#define ENTER_INFALLIBLE __attribute__((cleanup(leave))) int injected = enter(__func__, false)
#define ENTER __attribute__((cleanup(leave))) int injected = enter(__func__, true); if (injected) return injected
#define CHECK(status, rule) do { if (!(rule)) return violation(status, __func__, #rule); } while (0)
#define VALID(rule) CHECK(BAD_DATA, rule)
#define STATE(rule) CHECK(BAD_STATE, rule)
#define GIVEN(pointer) CHECK(UNEXPECTED_NULL, pointer)
#define LIVE(handle, kind) do { GIVEN(handle); STATE(is_live(handle, kind)); } while (0)
#define UNFINISHED(handle, kind) do { LIVE(handle, kind); STATE(!handle->is_finished); } while (0)
#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define FOR(i, count) for (int i = 0; i < (int)(count); i++)

/* operands.c */
int check_type(const OperandType *type);
int level_of_type(int type);
bool is_tensor(int type), is_float(int type), is_quant8(int type);
int size_of(Shape shape);
size_t bytes_of(const Operand *operand);
bool same_shape(Shape a, Shape b);
uint64_t checksum(uint64_t seed, const void *data, size_t length);
const void *constant_data(const Operand *operand);
void decode(Operand *operand, const void *data);
void encode(const Operand *operand, void *data);

/* An operation's operands. Only those of a real run have `out->values`. */
typedef struct { int code, count; Operand **in, *out; } Call;
typedef int Kernel(const Call *);

/* operations.c */
int check_operation(const Call *call, int *level);
Kernel *kernel_of(int code);

/* graph.c */
Call call_of(const Model *model, const Operation *operation);
int check_graph(Model *model);
bool supports(const Device *const *set, uint32_t count, const Model *model, const Operation *operation);
uint64_t fingerprint(const Model *model);
int start(Execution *execution);
int compute(Execution *execution);

/* api27_execution.c */
int compilation_of(Model *model, Compilation **compilation);
