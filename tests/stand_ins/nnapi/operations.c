/* What NeuralNetworksTypes.h documents about each operation's operands. */
#include "kernels.h"

/* What a quantized output's scale and zero point must be. */
typedef enum { FREE, SAME, PROBABILITY, UNIT, ABOVE_PRODUCT, ABOVE_PRODUCT_BEFORE_29 } Grid;

/* A form lists the inputs, and may end in the level that added it:
 *   T  a tensor of the first one's type       I  TENSOR_INT32    i  INT32    b  BOOL
 *   W  a filter: T, or per-channel            B  its bias        f  a float of T's width
 *   v  a value of T: f, or INT32 if quantized
 * `floats`, `bytes` and `integers` are the levels that added TENSOR_FLOAT32, TENSOR_QUANT8_ASYMM
 * and TENSOR_INT32 as T, or 0 if none did. */
typedef struct { Kernel *kernel; int floats, bytes, integers, least_rank, most_rank; Grid grid; const char *forms; } Rules;

#define POOLS "Tiiiiii Tiiiiiib Tiiiiiiiii Tiiiiiiiiib"
#define RESIZES "Tiib Tiibb30 Tiibbb30 Tffb Tffbb30 Tffbbb30"
static const Rules table[OPERATIONS] = {
    [CONV_2D] = {convolve, 27, 27, 0, 4, 4, ABOVE_PRODUCT_BEFORE_29,
                 "TWBiiii TWBiiiib TWBiiiibii TWBiiiiiii TWBiiiiiiib TWBiiiiiiibii"},
    [DEPTHWISE_CONV_2D] = {convolve, 27, 27, 0, 4, 4, ABOVE_PRODUCT_BEFORE_29,
                           "TWBiiiii TWBiiiiib TWBiiiiibii TWBiiiiiiii TWBiiiiiiiib TWBiiiiiiiibii"},
    [GROUPED_CONV_2D] = {convolve, 29, 29, 0, 4, 4, FREE, "TWBiiiiib TWBiiiiiiiib"},
    [TRANSPOSE_CONV_2D] = {convolve_transposed, 29, 29, 0, 4, 4, FREE, "TWBIiiiib TWBiiiiiiib"},
    [FULLY_CONNECTED] = {fully_connected, 27, 27, 0, 2, 4, ABOVE_PRODUCT_BEFORE_29, "TTBi"},
    [AVERAGE_POOL_2D] = {pool, 27, 27, 0, 4, 4, SAME, POOLS},
    [MAX_POOL_2D] = {pool, 27, 27, 0, 4, 4, SAME, POOLS},
    [L2_POOL_2D] = {pool, 27, 0, 0, 4, 4, SAME, POOLS},
    [RESIZE_BILINEAR] = {resize, 27, 29, 0, 4, 4, SAME, "Tii Tff29 " RESIZES},
    [RESIZE_NEAREST_NEIGHBOR] = {resize, 29, 29, 0, 4, 4, SAME, RESIZES},

    [ADD] = {binary, 27, 27, 30, 1, 4, FREE, "TTi"},
    [MUL] = {binary, 27, 27, 30, 1, 4, ABOVE_PRODUCT, "TTi"},
    [SUB] = {binary, 28, 29, 30, 1, 4, FREE, "TTi"},
    [DIV] = {binary, 28, 0, 30, 1, 4, FREE, "TTi"},
    [MAXIMUM] = {binary, 29, 29, 29, 1, MAX_RANK, FREE, "TT"},
    [MINIMUM] = {binary, 29, 29, 29, 1, MAX_RANK, FREE, "TT"},
    [POW] = {binary, 29, 0, 0, 1, MAX_RANK, FREE, "TT"},
    [PRELU] = {binary, 29, 29, 0, 1, MAX_RANK, FREE, "TT"},
    [RELU] = {unary, 27, 27, 0, 1, 4, SAME, "T"},
    [RELU1] = {unary, 27, 27, 0, 1, 4, SAME, "T"},
    [RELU6] = {unary, 27, 27, 0, 1, 4, SAME, "T"},
    [LOGISTIC] = {unary, 27, 27, 0, 1, 4, PROBABILITY, "T"},
    [TANH] = {unary, 27, 29, 0, 1, 4, UNIT, "T"},
    [FLOOR] = {unary, 27, 0, 0, 1, 4, FREE, "T"},
    [ABS] = {unary, 29, 0, 30, 1, MAX_RANK, FREE, "T"},
    [NEG] = {unary, 29, 0, 29, 1, MAX_RANK, FREE, "T"},
    [EXP] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [LOG] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [SIN] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [SQRT] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [RSQRT] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [ELU] = {unary, 30, 0, 0, 1, MAX_RANK, FREE, "Tf"},
    [HARD_SWISH] = {unary, 30, 30, 0, 1, MAX_RANK, FREE, "T"},
    [QUANTIZE] = {unary, 29, 0, 0, 1, MAX_RANK, FREE, "T"},
    [DEQUANTIZE] = {unary, 0, 27, 0, 1, 4, FREE, "T"},
    [CAST] = {cast, 29, 29, 29, 1, MAX_RANK, FREE, "T"},

    [SOFTMAX] = {normalize, 27, 27, 0, 1, 4, PROBABILITY, "Tf Tfi29"},
    [LOG_SOFTMAX] = {normalize, 29, 0, 0, 1, MAX_RANK, FREE, "Tfi"},
    [L2_NORMALIZATION] = {normalize, 27, 29, 0, 1, 4, UNIT, "T Ti29"},
    [LOCAL_RESPONSE_NORMALIZATION] = {normalize, 27, 0, 0, 1, 4, FREE, "Tifff Tifffi29"},
    [MEAN] = {reduce, 28, 28, 0, 1, 4, SAME, "TIi"},
    [REDUCE_MAX] = {reduce, 29, 29, 0, 1, 4, SAME, "TIb"},
    [REDUCE_MIN] = {reduce, 29, 29, 0, 1, 4, SAME, "TIb"},
    [REDUCE_SUM] = {reduce, 29, 0, 0, 1, 4, FREE, "TIb"},
    [REDUCE_PROD] = {reduce, 29, 0, 0, 1, 4, FREE, "TIb"},
    [ARGMAX] = {arg_extreme, 29, 29, 29, 1, MAX_RANK, FREE, "Ti"},
    [ARGMIN] = {arg_extreme, 29, 29, 29, 1, MAX_RANK, FREE, "Ti"},

    [RESHAPE] = {reshape, 27, 27, 0, 1, 4, SAME, "TI"},
    [CONCATENATION] = {concatenate, 27, 27, 0, 1, 4, FREE, NULL},
    [TRANSPOSE] = {transpose, 28, 28, 0, 1, 4, SAME, "TI"},
    [STRIDED_SLICE] = {strided_slice, 28, 28, 0, 1, 4, SAME, "TIIIiii"},
    [PAD] = {pad, 28, 28, 0, 1, 4, SAME, "TI"},
    [PAD_V2] = {pad, 29, 29, 0, 1, 4, SAME, "TIv"},
    [TILE] = {tile, 29, 29, 29, 1, MAX_RANK, SAME, "TI"},
    [GATHER] = {gather, 29, 29, 29, 1, MAX_RANK, SAME, "TiI"},
    [DEPTH_TO_SPACE] = {depth_blocks, 27, 27, 0, 4, 4, SAME, "Ti Tib"},
    [SPACE_TO_DEPTH] = {depth_blocks, 27, 27, 0, 4, 4, SAME, "Ti Tib"},
    [BATCH_TO_SPACE_ND] = {batch_blocks, 28, 28, 0, 4, 4, SAME, "TI TIb"},
    [SPACE_TO_BATCH_ND] = {batch_blocks, 28, 28, 0, 4, 4, SAME, "TII TIIb"},
};

Kernel *kernel_of(int code) { return code >= 0 && code < OPERATIONS ? table[code].kernel : NULL; }

static bool fits(char letter, int type, int first) {
    int real = first == TENSOR_FLOAT16 ? FLOAT16 : FLOAT32;
    switch (letter) {
    case 'T': return type == first;
    case 'W': return type == first || (type == PER_CHANNEL && is_quant8(first));
    case 'B': return type == (is_float(first) ? first : TENSOR_INT32);
    case 'I': return type == TENSOR_INT32;
    case 'i': return type == INT32;
    case 'b': return type == BOOL;
    case 'f': return type == real;
    case 'v': return type == (is_float(first) ? real : INT32);
    default: return false;
    }
}

/* These two return 0 if no level has it. */
static int level_of_form(const Call *c, const char *forms) {
    int first = IN(0)->type, i = 0;
    if (!forms) { /* any number of tensors, and an axis */
        while (i < c->count && IN(i)->type == first) i++;
        return i == c->count - 1 && IN(i)->type == INT32 ? 27 : 0;
    }
    for (const char *form = forms; *form; form += strcspn(form, " "), form += *form == ' ') {
        for (i = 0; i < c->count && fits(form[i], IN(i)->type, first);) i++;
        if (i == c->count && form[i] < 'A') return form[i] > ' ' ? atoi(form + i) : 27;
    }
    return 0;
}

static int level_of_types(const Call *c, const Rules *rules) {
    int from = IN(0)->type, to = c->out->type;
    int level = is_float(from) ? rules->floats : is_quant8(from) ? rules->bytes
                : from == TENSOR_INT32 ? rules->integers : 0;
    switch (c->code) {
    case DEQUANTIZE: return !is_float(to) ? 0 : from == QUANT8_SYMM || from == PER_CHANNEL ? 29 : level;
    case QUANTIZE: return is_quant8(to) ? level : 0;
    case ARGMAX: case ARGMIN: return to == TENSOR_INT32 ? level : 0;
    case CAST:
        if (level && from != QUANT8_SIGNED && (is_float(to) || to == TENSOR_INT32 || to == QUANT8)) return 29;
        return to == from && is_tensor(from) && from != PER_CHANNEL ? 30 : 0;
    default: return to == from ? level : 0;
    }
}

static bool has_grid(const Operand *x, float scale, int zero) { return x->scale == scale && x->zero == zero; }
static void need(int *level, int least) { if (*level < least) *level = least; }

static int check_quantization(const Call *c, const Rules *rules, int *level) {
    const Operand *x = IN(0), *y = c->out;
    int shift = x->type == QUANT8_SIGNED ? -128 : 0;
    if (rules->grid == SAME) VALID(has_grid(y, x->scale, x->zero));
    if (rules->grid == PROBABILITY) VALID(has_grid(y, 1.f / 256, shift));
    if (rules->grid == UNIT) VALID(has_grid(y, 1.f / 128, 128 + shift));
    if (rules->grid == ABOVE_PRODUCT) VALID(y->scale > x->scale * IN(1)->scale);
    if (rules->grid == ABOVE_PRODUCT_BEFORE_29 && y->scale <= x->scale * IN(1)->scale) need(level, 29);
    if (c->code == CONCATENATION)
        FOR(i, c->count - 1) if (!has_grid(IN(i), y->scale, y->zero)) need(level, 29);
    /* Before, what they padded with was undefined. */
    if ((c->code == PAD || c->code == SPACE_TO_BATCH_ND) && x->zero) need(level, 29);
    if (!rules->forms || !strchr(rules->forms, 'B')) return OK;
    const Operand *filter = IN(1), *bias = IN(2);
    double product = x->scale * filter->scale; /* which is 0 for a per-channel filter */
    VALID(bias->zero == 0 && fabs(bias->scale - product) <= 1e-6 * product);
    if (filter->type == PER_CHANNEL)
        VALID(filter->channel_scales && filter->channel_axis == (c->code == DEPTHWISE_CONV_2D ? 3 : 0));
    return OK;
}

/* Sets `level` to the first one that has the operation in this form. */
int check_operation(const Call *c, int *level) {
    const Rules *rules = &table[c->code];
    int form = level_of_form(c, rules->forms), types = level_of_types(c, rules), rank = IN(0)->shape.rank;
    VALID(form && types);
    *level = level_of_type(c->out->type);
    need(level, form), need(level, types);
    FOR(i, c->count) need(level, level_of_type(IN(i)->type));
    VALID(rank >= rules->least_rank && rank <= rules->most_rank);
    FOR(i, c->count) VALID(IN(i)->shape.rank <= rules->most_rank);
    VALID(c->out->shape.rank >= 1 && c->out->shape.rank <= rules->most_rank);
    if (rules->kernel == normalize && rank != 4 && !(c->code == SOFTMAX && rank == 2)) need(level, 29);
    if (is_quant8(IN(0)->type)) TRY(check_quantization(c, rules, level));
    VALID(*level <= api_level);
    return OK;
}
