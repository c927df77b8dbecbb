/* Elementwise kernels, and those that work along axes. */
#include "kernels.h"

static double of_one(const Call *c, double x) {
    switch (c->code) {
    case RELU: return activate(1, x);
    case RELU1: return activate(2, x);
    case RELU6: return activate(3, x);
    case LOGISTIC: return 1 / (1 + exp(-x));
    case TANH: return tanh(x);
    case FLOOR: return floor(x);
    case ABS: return fabs(x);
    case NEG: return -x;
    case EXP: return exp(x);
    case LOG: return log(x);
    case SIN: return sin(x);
    case SQRT: return sqrt(x);
    case RSQRT: return 1 / sqrt(x);
    case ELU: return x < 0 ? NUMBER(1) * expm1(x) : x;
    case HARD_SWISH: return x * activate(3, x + 3) / 6;
    default: return x; /* QUANTIZE and DEQUANTIZE change only how it is stored */
    }
}

int unary(const Call *c) {
    RESULT(IN(0)->shape);
    FOR(i, size_of(c->out->shape)) c->out->values[i] = of_one(c, IN(0)->values[i]);
    return OK;
}

/* It ignores scales and zero points. */
int cast(const Call *c) {
    const Operand *x = IN(0), *y = c->out;
    RESULT(x->shape);
    FOR(i, size_of(y->shape)) {
        double value = x->scale && x->type != TENSOR_INT32 ? round(x->values[i] / x->scale) + x->zero : x->values[i];
        y->values[i] = y->scale && y->type != TENSOR_INT32 ? (trunc(value) - y->zero) * y->scale : value;
    }
    return OK;
}

static double of_two(const Call *c, double a, double b) {
    switch (c->code) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return c->out->type != TENSOR_INT32 ? a / b : b ? floor(a / b) : 0;
    case MAXIMUM: return a > b ? a : b;
    case MINIMUM: return a < b ? a : b;
    case POW: return pow(a, b);
    default: return a >= 0 ? a : a * b; /* PRELU */
    }
}

static Operand with_rank(const Operand *x, int rank) {
    Operand wide = *x;
    int extra = rank - x->shape.rank;
    wide.shape.rank = rank;
    FOR(i, rank) wide.shape.dims[i] = i < extra ? 1 : x->shape.dims[i - extra];
    return wide;
}

static double broadcast(const Operand *x, const int *index) {
    int own[MAX_RANK];
    FOR(i, x->shape.rank) own[i] = x->shape.dims[i] == 1 ? 0 : index[i];
    return *at(x, own);
}

int binary(const Call *c) {
    int activation = OPTIONAL(2, 0);
    VALID(is_activation(activation) && !(activation && IN(0)->type == TENSOR_INT32));
    Shape shape = {fmax(IN(0)->shape.rank, IN(1)->shape.rank)};
    Operand a = with_rank(IN(0), shape.rank), b = with_rank(IN(1), shape.rank);
    FOR(i, shape.rank) {
        int left = a.shape.dims[i], right = b.shape.dims[i];
        VALID(left == right || left == 1 || right == 1);
        shape.dims[i] = left == 1 ? right : left;
    }
    RESULT(shape);
    double *y = c->out->values;
    EACH(index, shape) *y++ = activate(activation, of_two(c, broadcast(&a, index), broadcast(&b, index)));
    return OK;
}

static int step_along(Shape shape, int axis) {
    int step = 1;
    while (++axis < shape.rank) step *= shape.dims[axis];
    return step;
}

static void normalize_row(const Call *c, const double *x, double *y, int count, int step) {
    double most = -INFINITY, sum = 0;
    if (c->code == L2_NORMALIZATION) {
        FOR(i, count) sum += x[i * step] * x[i * step];
        FOR(i, count) y[i * step] = x[i * step] / fmax(sqrt(sum), 1e-6);
    } else if (c->code == LOCAL_RESPONSE_NORMALIZATION) {
        FOR(i, count) {
            sum = 0;
            FOR(j, count) if (abs(i - j) <= INT(1)) sum += x[j * step] * x[j * step];
            y[i * step] = x[i * step] / pow(NUMBER(2) + NUMBER(3) * sum, NUMBER(4));
        }
    } else {
        FOR(i, count) most = fmax(most, x[i * step]);
        FOR(i, count) sum += exp(y[i * step] = (x[i * step] - most) * NUMBER(1));
        FOR(i, count) y[i * step] = c->code == SOFTMAX ? exp(y[i * step]) / sum : y[i * step] - log(sum);
    }
}

int normalize(const Call *c) {
    bool is_local = c->code == LOCAL_RESPONSE_NORMALIZATION, is_l2 = c->code == L2_NORMALIZATION;
    int axis = OPTIONAL(is_local ? 5 : is_l2 ? 1 : 2, -1);
    VALID(is_axis(axis, IN(0)));
    if (is_local) VALID(INT(1) >= 0 && NUMBER(2) != 0);
    else if (!is_l2) VALID(NUMBER(1) > 0);
    Shape rows = IN(0)->shape;
    RESULT(rows);
    int count = rows.dims[axis = from_front(axis, IN(0))], step = step_along(rows, axis);
    rows.dims[axis] = 1;
    EACH(index, rows) normalize_row(c, at(IN(0), index), at(c->out, index), count, step);
    return OK;
}

/* Where no axis is left, the shape is [1]. */
static Shape without(Shape shape, const bool *is_dropped) {
    Shape left = {0};
    FOR(i, shape.rank) if (!is_dropped[i]) left.dims[left.rank++] = shape.dims[i];
    return left.rank ? left : (Shape){1, {1}};
}

int reduce(const Call *c) {
    bool is_reduced[MAX_RANK] = {0};
    Operand kept = {.shape = IN(0)->shape, .values = c->out->values};
    VALID(IN(1)->shape.rank == 1);
    FOR(i, IN(1)->shape.dims[0]) {
        VALID(is_axis(IN(1)->values[i], IN(0)));
        int axis = from_front(IN(1)->values[i], IN(0));
        is_reduced[axis] = true, kept.shape.dims[axis] = 1;
    }
    RESULT(INT(2) > 0 ? kept.shape : without(kept.shape, is_reduced));
    int size = size_of(kept.shape), code = c->code, target[MAX_RANK];
    FOR(i, size) kept.values[i] = code == REDUCE_MAX ? -INFINITY : code == REDUCE_MIN ? INFINITY : code == REDUCE_PROD;
    const double *x = IN(0)->values;
    EACH(index, IN(0)->shape) {
        FOR(i, kept.shape.rank) target[i] = is_reduced[i] ? 0 : index[i];
        double *y = at(&kept, target), value = *x++;
        *y = code == REDUCE_MAX ? fmax(*y, value) : code == REDUCE_MIN ? fmin(*y, value)
             : code == REDUCE_PROD ? *y * value : *y + value;
    }
    if (code == MEAN) FOR(i, size) kept.values[i] /= size_of(IN(0)->shape) / size;
    return OK;
}

int arg_extreme(const Call *c) {
    VALID(is_axis(INT(1), IN(0)));
    Shape rows = IN(0)->shape;
    bool is_searched[MAX_RANK] = {0};
    int axis = from_front(INT(1), IN(0)), count = rows.dims[axis], step = step_along(rows, axis);
    is_searched[axis] = true, rows.dims[axis] = 1;
    RESULT(without(rows, is_searched));
    double *y = c->out->values, sign = c->code == ARGMAX ? 1 : -1;
    EACH(index, rows) {
        const double *x = at(IN(0), index);
        int best = 0;
        FOR(i, count) if (sign * x[i * step] > sign * x[best * step]) best = i;
        *y++ = best;
    }
    return OK;
}
