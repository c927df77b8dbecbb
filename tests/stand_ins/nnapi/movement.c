/* Kernels that only move values. */
#include "kernels.h"

static bool is_pairs(const Operand *x, int count) { return same_shape(x->shape, (Shape){2, {count, 2}}); }

int reshape(const Call *c) {
    VALID(IN(1)->shape.rank == 1 && IN(1)->shape.dims[0] <= 4);
    Shape shape = {IN(1)->shape.dims[0]};
    int size = size_of(IN(0)->shape), open = -1;
    FOR(i, shape.rank) {
        shape.dims[i] = IN(1)->values[i];
        if (shape.dims[i] == -1 && open < 0) shape.dims[open = i] = 1;
        VALID(shape.dims[i] > 0);
    }
    if (open >= 0) shape.dims[open] = size / size_of(shape);
    VALID(size_of(shape) == size);
    RESULT(shape);
    memcpy(c->out->values, IN(0)->values, size * sizeof(double));
    return OK;
}

int concatenate(const Call *c) {
    Shape shape = IN(0)->shape;
    int axis = INT(c->count - 1), total = 0, target[MAX_RANK];
    VALID(axis >= 0 && axis < shape.rank);
    FOR(i, c->count - 1) {
        total += shape.dims[axis] = IN(i)->shape.dims[axis];
        VALID(same_shape(IN(i)->shape, shape));
    }
    shape.dims[axis] = total;
    RESULT(shape);
    for (int i = 0, first = 0; i < c->count - 1; first += IN(i++)->shape.dims[axis])
        EACH(index, IN(i)->shape) {
            memcpy(target, index, sizeof target);
            target[axis] += first;
            *at(c->out, target) = *at(IN(i), index);
        }
    return OK;
}

/* Without a permutation, it reverses the axes. */
int transpose(const Call *c) {
    Shape shape = IN(0)->shape;
    int order[MAX_RANK], source[MAX_RANK], seen = 0;
    VALID(!IN(1)->values || is_vector(IN(1), shape.rank));
    FOR(i, shape.rank) {
        order[i] = IN(1)->values ? IN(1)->values[i] : shape.rank - 1 - i;
        VALID(order[i] >= 0 && order[i] < shape.rank && !(seen >> order[i] & 1));
        seen |= 1 << order[i], shape.dims[i] = IN(0)->shape.dims[order[i]];
    }
    RESULT(shape);
    EACH(index, shape) {
        FOR(i, shape.rank) source[order[i]] = index[i];
        *at(c->out, index) = *at(IN(0), source);
    }
    return OK;
}

static int bound(int index, int size, int stride) {
    return fmin(fmax(index < 0 ? index + size : index, stride > 0 ? 0 : -1), stride > 0 ? size : size - 1);
}

int strided_slice(const Call *c) {
    Shape taken = IN(0)->shape, shape = {0};
    int begins[MAX_RANK], source[MAX_RANK];
    FOR(i, 3) VALID(is_vector(IN(1 + i), taken.rank));
    FOR(i, taken.rank) {
        int size = taken.dims[i], stride = IN(3)->values[i];
        VALID(stride != 0);
        begins[i] = INT(4) >> i & 1 ? (stride > 0 ? 0 : size - 1) : bound(IN(1)->values[i], size, stride);
        int end = INT(5) >> i & 1 ? (stride > 0 ? size : -1) : bound(IN(2)->values[i], size, stride);
        taken.dims[i] = ceil((end - begins[i]) / (double)stride);
        VALID(taken.dims[i] > 0);
        if (INT(6) >> i & 1) VALID(taken.dims[i] == 1 && stride > 0);
        else shape.dims[shape.rank++] = taken.dims[i];
    }
    RESULT(shape.rank ? shape : ((Shape){1, {1}}));
    double *y = c->out->values;
    EACH(index, taken) {
        FOR(i, taken.rank) source[i] = begins[i] + index[i] * IN(3)->values[i];
        *y++ = *at(IN(0), source);
    }
    return OK;
}

int pad(const Call *c) {
    const Operand *x = IN(0);
    const double *amounts = IN(1)->values;
    Shape shape = x->shape;
    int target[MAX_RANK];
    VALID(is_pairs(IN(1), shape.rank));
    FOR(i, 2 * shape.rank) {
        VALID(amounts[i] >= 0);
        shape.dims[i / 2] += amounts[i];
    }
    double value = c->count < 3 ? 0 : NUMBER(2);
    if (c->count == 3 && is_quant8(x->type)) {
        VALID(x->type == QUANT8 ? value >= 0 && value <= 255 : value >= -128 && value <= 127);
        value = (value - x->zero) * x->scale;
    }
    RESULT(shape);
    FOR(i, size_of(shape)) c->out->values[i] = value;
    EACH(index, x->shape) {
        FOR(i, shape.rank) target[i] = index[i] + amounts[2 * i];
        *at(c->out, target) = *at(x, index);
    }
    return OK;
}

int tile(const Call *c) {
    Shape shape = IN(0)->shape;
    int source[MAX_RANK];
    VALID(is_vector(IN(1), shape.rank));
    FOR(i, shape.rank) shape.dims[i] *= IN(1)->values[i];
    RESULT(shape);
    EACH(index, shape) {
        FOR(i, shape.rank) source[i] = index[i] % IN(0)->shape.dims[i];
        *at(c->out, index) = *at(IN(0), source);
    }
    return OK;
}

int gather(const Call *c) {
    Shape from = IN(0)->shape, chosen = IN(2)->shape, shape = {0};
    VALID(is_axis(INT(1), IN(0)) && from.rank + chosen.rank - 1 <= MAX_RANK);
    int axis = from_front(INT(1), IN(0)), source[MAX_RANK];
    FOR(i, from.rank) {
        if (i != axis) shape.dims[shape.rank++] = from.dims[i];
        else FOR(j, chosen.rank) shape.dims[shape.rank++] = chosen.dims[j];
    }
    FOR(i, size_of(chosen)) VALID(IN(2)->values[i] >= 0 && IN(2)->values[i] < from.dims[axis]);
    RESULT(shape);
    EACH(index, shape) {
        FOR(i, from.rank) source[i] = i < axis ? index[i] : i > axis ? index[i + chosen.rank - 1] : *at(IN(2), index + axis);
        *at(c->out, index) = *at(IN(0), source);
    }
    return OK;
}

int depth_blocks(const Call *c) {
    bool nchw = OPTIONAL(2, 0), to_space = c->code == DEPTH_TO_SPACE;
    int block = INT(1);
    Image x = image(IN(0), nchw);
    VALID(block > 0 && (to_space ? x.c % (block * block) == 0 : x.h % block == 0 && x.w % block == 0));
    RESULT(to_space ? image_shape(x.n, x.h * block, x.w * block, x.c / block / block, nchw)
                    : image_shape(x.n, x.h / block, x.w / block, x.c * block * block, nchw));
    Image y = image(c->out, nchw), space = to_space ? y : x, depth = to_space ? x : y;
    EACH_PIXEL(space, n, h, w) FOR(k, space.c) {
        double *wide = &PIXEL(space, n, h, w, k);
        double *deep = &PIXEL(depth, n, h / block, w / block, (h % block * block + w % block) * space.c + k);
        *(to_space ? wide : deep) = *(to_space ? deep : wide);
    }
    return OK;
}

int batch_blocks(const Call *c) {
    bool to_space = c->code == BATCH_TO_SPACE_ND, nchw = OPTIONAL(to_space ? 2 : 3, 0);
    VALID(is_vector(IN(1), 2) && (to_space || is_pairs(IN(2), 2)));
    int down = IN(1)->values[0], across = IN(1)->values[1], edges[4] = {0};
    if (!to_space) FOR(i, 4) VALID((edges[i] = IN(2)->values[i]) >= 0);
    Image x = image(IN(0), nchw);
    int height = x.h + edges[0] + edges[1], width = x.w + edges[2] + edges[3];
    VALID(down > 0 && across > 0);
    VALID(to_space ? x.n % (down * across) == 0 : height % down == 0 && width % across == 0);
    RESULT(to_space ? image_shape(x.n / down / across, x.h * down, x.w * across, x.c, nchw)
                    : image_shape(x.n * down * across, height / down, width / across, x.c, nchw));
    Image y = image(c->out, nchw), space = to_space ? y : x, batch = to_space ? x : y;
    FOR(i, size_of(c->out->shape)) y.values[i] = 0;
    EACH_PIXEL(space, n, h, w) FOR(k, space.c) {
        int row = h + edges[0], column = w + edges[2], phase = row % down * across + column % across;
        double *wide = &PIXEL(space, n, h, w, k);
        double *stacked = &PIXEL(batch, phase * space.n + n, row / down, column / across, k);
        *(to_space ? wide : stacked) = *(to_space ? stacked : wide);
    }
    return OK;
}
