/* The types of operands, and how stored values stand for real ones. */
#include "stand_in.h"

/* `zero` is what the zero point may be: 'r' for any in the type's range, and '0' for 0. */
static const struct { int level, bytes; bool is_tensor, has_scale; char zero; double least, most; } types[] = {
    [FLOAT32] = {27, 4, false, false, '0'},
    [INT32] = {27, 4, false, false, '0', INT32_MIN, INT32_MAX},
    [UINT32] = {27, 4, false, false, '0', 0, UINT32_MAX},
    [TENSOR_FLOAT32] = {27, 4, true, false, '0'},
    [TENSOR_INT32] = {27, 4, true, false, 'r', INT32_MIN, INT32_MAX},
    [QUANT8] = {27, 1, true, true, 'r', 0, 255},
    [BOOL] = {29, 1, false, false, '0', 0, 255},
    [QUANT16_SYMM] = {29, 2, true, true, '0', INT16_MIN, INT16_MAX},
    [TENSOR_FLOAT16] = {29, 2, true, false, '0'},
    [TENSOR_BOOL8] = {29, 1, true, false, '0', 0, 255},
    [FLOAT16] = {29, 2, false, false, '0'},
    [PER_CHANNEL] = {29, 1, true, false, '0', -128, 127},
    [QUANT16] = {29, 2, true, true, 'r', 0, UINT16_MAX},
    [QUANT8_SYMM] = {29, 1, true, true, '0', -128, 127},
    [QUANT8_SIGNED] = {30, 1, true, true, 'r', -128, 127},
};

int level_of_type(int type) { return types[type].level; }
bool is_tensor(int type) { return types[type].is_tensor; }
bool is_float(int type) { return type == TENSOR_FLOAT32 || type == TENSOR_FLOAT16; }
bool is_quant8(int type) { return type == QUANT8 || type == QUANT8_SIGNED; }

int check_type(const OperandType *t) {
    VALID(t->type >= 0 && t->type < TYPES && types[t->type].level <= api_level);
    VALID(is_tensor(t->type) ? t->rank <= MAX_RANK : t->rank == 0 && !t->dims);
    VALID(!t->rank == !t->dims);
    double bytes = types[t->type].bytes;
    FOR(i, t->rank) bytes *= t->dims[i] ? t->dims[i] : 1;
    VALID(bytes <= INT32_MAX);
    if (types[t->type].has_scale) VALID(t->scale > 0 && isfinite(t->scale));
    else VALID(t->type == TENSOR_INT32 ? t->scale >= 0 : t->scale == 0);
    if (types[t->type].zero == '0') VALID(t->zero == 0);
    else VALID(t->zero >= types[t->type].least && t->zero <= types[t->type].most);
    return OK;
}

int size_of(Shape shape) {
    int size = 1;
    FOR(i, shape.rank) size *= shape.dims[i];
    return size;
}

/* It is 0 for a tensor whose shape is not fully given. Rank 0 means an unknown rank. */
size_t bytes_of(const Operand *x) {
    return is_tensor(x->type) && !x->shape.rank ? 0 : (size_t)size_of(x->shape) * types[x->type].bytes;
}

bool same_shape(Shape a, Shape b) {
    return a.rank == b.rank && !memcmp(a.dims, b.dims, a.rank * sizeof(int));
}

uint64_t checksum(uint64_t sum, const void *data, size_t length) {
    for (size_t i = 0; i < length; i++) sum = (sum ^ ((const uint8_t *)data)[i]) * 1099511628211u + 1;
    return sum;
}

const void *constant_data(const Operand *x) { return x->borrowed ? x->borrowed : x->copied; }

#define BY_STORAGE(type, DO) switch (type) { \
    case FLOAT32: case TENSOR_FLOAT32: DO(float); break; \
    case FLOAT16: case TENSOR_FLOAT16: DO(_Float16); break; \
    case INT32: case TENSOR_INT32: DO(int32_t); break; \
    case UINT32: DO(uint32_t); break; \
    case QUANT16: DO(uint16_t); break; \
    case QUANT16_SYMM: DO(int16_t); break; \
    case QUANT8: case BOOL: case TENSOR_BOOL8: DO(uint8_t); break; \
    default: DO(int8_t); }

/* A bias is left in steps, since its scale may be its filter's to give. */
void decode(Operand *x, const void *data) {
    int size = size_of(x->shape), inner = 1;
    x->values = realloc(x->values, size * sizeof(double));
#define READ(T) FOR(i, size) { T value; memcpy(&value, (const T *)data + i, sizeof value); x->values[i] = value; }
    BY_STORAGE(x->type, READ)
    if (types[x->type].has_scale) FOR(i, size) x->values[i] = (x->values[i] - x->zero) * x->scale;
    if (x->type != PER_CHANNEL) return;
    for (int axis = x->channel_axis + 1; axis < x->shape.rank; axis++) inner *= x->shape.dims[axis];
    FOR(i, size) x->values[i] *= x->channel_scales[i / inner % x->shape.dims[x->channel_axis]];
}

static double stored(const Operand *x, double real) {
    if (is_float(x->type)) return real;
    double steps = types[x->type].has_scale ? round(real / x->scale) + x->zero : trunc(real);
    return steps > types[x->type].most ? types[x->type].most : steps > types[x->type].least ? steps : types[x->type].least;
}

void encode(const Operand *x, void *data) {
    int size = size_of(x->shape);
#define WRITE(T) FOR(i, size) { T value = stored(x, x->values[i]); memcpy((T *)data + i, &value, sizeof value); }
    BY_STORAGE(x->type, WRITE)
}
