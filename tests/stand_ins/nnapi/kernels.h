/* Kernels work on real numbers, in double precision, whatever the operands' types. */
#pragma once
#include "stand_in.h"

#define IN(i) (c->in[i])
#define NUMBER(i) (IN(i)->values[0])
#define INT(i) ((int)NUMBER(i))
#define OPTIONAL(i, otherwise) ((i) < c->count ? INT(i) : (otherwise))
/* Ends a kernel's checks. What follows happens only in a real run. */
#define RESULT(expected) do { VALID(same_shape(c->out->shape, expected)); if (!c->out->values) return OK; } while (0)
#define EACH(index, shape) for (int index[MAX_RANK] = {0}, more_ = 1; more_; more_ = advance(index, shape))

static inline bool advance(int *index, Shape shape) {
    for (int axis = shape.rank; axis--; index[axis] = 0)
        if (++index[axis] < shape.dims[axis]) return true;
    return false;
}

static inline double *at(const Operand *x, const int *index) {
    size_t offset = 0;
    FOR(axis, x->shape.rank) offset = offset * x->shape.dims[axis] + index[axis];
    return x->values + offset;
}

static inline bool is_vector(const Operand *x, int size) {
    return x->shape.rank == 1 && x->shape.dims[0] == size;
}

static inline bool is_axis(int axis, const Operand *x) { return axis >= -x->shape.rank && axis < x->shape.rank; }
static inline int from_front(int axis, const Operand *x) { return axis < 0 ? axis + x->shape.rank : axis; }

static inline bool is_activation(int code) { return code >= 0 && code <= 3; }
static inline double activate(int code, double x) {
    double least = code == 2 ? -1 : 0, most = code == 2 ? 1 : code == 3 ? 6 : INFINITY;
    return !code ? x : x < least ? least : x > most ? most : x;
}

/* A 4-D tensor in either layout, with the distance between neighbours along each axis. */
typedef struct { int n, h, w, c, dn, dh, dw, dc; double *values; } Image;

static inline Image image(const Operand *x, bool nchw) {
    const int *d = x->shape.dims;
    int whole = d[1] * d[2] * d[3];
    return nchw ? (Image){d[0], d[2], d[3], d[1], whole, d[3], 1, d[2] * d[3], x->values}
                : (Image){d[0], d[1], d[2], d[3], whole, d[2] * d[3], d[3], 1, x->values};
}

static inline Shape image_shape(int n, int h, int w, int c, bool nchw) {
    return nchw ? (Shape){4, {n, c, h, w}} : (Shape){4, {n, h, w, c}};
}

#define PIXEL(x, n, h, w, k) (x).values[(n) * (x).dn + (h) * (x).dh + (w) * (x).dw + (k) * (x).dc]
#define EACH_PIXEL(x, N, H, W) FOR(N, (x).n) FOR(H, (x).h) FOR(W, (x).w)

Kernel convolve, convolve_transposed, fully_connected, pool, resize;
Kernel unary, binary, cast, normalize, reduce, arg_extreme;
Kernel reshape, concatenate, transpose, strided_slice, pad, tile, gather, depth_blocks, batch_blocks;
