/* Kernels with weights, or with a window on an image. */
#include "kernels.h"

typedef struct { int scheme, before, after, stride, dilation, taps; } Window;

/* Reads the padding and the strides, which start at input `i`. Returns the input after them. */
static int read_windows(const Call *c, int i, bool is_explicit, Window *rows, Window *columns) {
    *rows = *columns = (Window){.scheme = -1, .dilation = 1};
    if (is_explicit) {
        columns->before = INT(i), columns->after = INT(i + 1);
        rows->before = INT(i + 2), rows->after = INT(i + 3);
    } else {
        rows->scheme = columns->scheme = INT(i) < 0 ? 0 : INT(i);
    }
    i += is_explicit ? 4 : 1;
    columns->stride = INT(i), rows->stride = INT(i + 1);
    return i + 2;
}

static int span(Window w) { return (w.taps - 1) * w.dilation + 1; }

/* How far the last window reaches past an axis, if one starts at each stride. */
static int excess(Window w, int size) { return (size - 1) / w.stride * w.stride + span(w) - size; }

/* Turns a padding scheme into amounts. */
static int settle(Window *w, int size) {
    VALID(w->stride > 0 && w->dilation > 0 && w->taps > 0);
    VALID(w->scheme == -1 || w->scheme == 1 || w->scheme == 2);
    if (w->scheme == 1 && excess(*w, size) > 0)
        w->before = excess(*w, size) / 2, w->after = excess(*w, size) - w->before;
    VALID(w->before >= 0 && w->after >= 0 && w->before < span(*w) && w->after < span(*w));
    return OK;
}

static int outputs(Window w, int size) { return (size + w.before + w.after - span(w) + w.stride) / w.stride; }

/* Visits the taps (i, j) of output (h, w) that fall on the input, at (row, column). */
#define EACH_TAP(x, h, w) FOR(i, rows.taps) FOR(j, columns.taps) \
    for (int row = h * rows.stride + i * rows.dilation - rows.before, \
             column = w * columns.stride + j * columns.dilation - columns.before, \
             inside = row >= 0 && row < x.h && column >= 0 && column < x.w; inside; inside = 0)

static double bias(const Call *c, int channel) {
    double value = IN(2)->values[channel];
    if (IN(1)->type == PER_CHANNEL) return value * IN(0)->scale * IN(1)->channel_scales[channel];
    return is_quant8(IN(0)->type) ? value * IN(2)->scale : value;
}

static inline double dot(const double *a, int step, const double *b, int count) {
    double even = 0, odd = count % 2 ? a[(count - 1) * step] * b[count - 1] : 0;
    for (int i = 0; i + 1 < count; i += 2) even += a[i * step] * b[i], odd += a[(i + 1) * step] * b[i + 1];
    return even + odd;
}

int convolve(const Call *c) {
    Window rows, columns;
    bool is_plain = c->code == CONV_2D, is_depthwise = c->code == DEPTHWISE_CONV_2D;
    int layout = is_plain ? 7 : 8; /* where the layout would be, if the padding is implicit */
    int next = read_windows(c, 3, c->count > layout && IN(layout)->type == INT32, &rows, &columns);
    int factor = is_plain ? 1 : INT(next++), activation = INT(next), nchw = OPTIONAL(next + 1, 0);
    columns.dilation = OPTIONAL(next + 2, 1), rows.dilation = OPTIONAL(next + 3, 1);
    VALID(IN(1)->shape.rank == 4 && is_activation(activation) && factor > 0);
    Image x = image(IN(0), nchw), filter = image(IN(1), false);
    int channels = is_depthwise ? filter.c : filter.n, groups = is_depthwise ? x.c : factor;
    if (is_depthwise) VALID(filter.n == 1 && filter.c == x.c * factor);
    else VALID(filter.c * groups == x.c && channels % groups == 0);
    VALID(is_vector(IN(2), channels));
    rows.taps = filter.h, columns.taps = filter.w;
    TRY(settle(&rows, x.h));
    TRY(settle(&columns, x.w));
    RESULT(image_shape(x.n, outputs(rows, x.h), outputs(columns, x.w), channels, nchw));
    Image y = image(c->out, nchw);
    int depth = x.c / groups, per_group = channels / groups;
    EACH_PIXEL(y, n, h, w) FOR(group, groups) FOR(member, per_group) {
        int k = group * per_group + member;
        double sum = bias(c, k);
        EACH_TAP(x, h, w) {
            const double *weights = is_depthwise ? &PIXEL(filter, 0, i, j, k) : &PIXEL(filter, k, i, j, 0);
            sum += dot(&PIXEL(x, n, row, column, group * depth), x.dc, weights, depth);
        }
        PIXEL(y, n, h, w, k) = activate(activation, sum);
    }
    return OK;
}

int convolve_transposed(const Call *c) {
    Window rows, columns;
    bool is_explicit = c->count == 11;
    int next = read_windows(c, is_explicit ? 3 : 4, is_explicit, &rows, &columns);
    int activation = INT(next), nchw = INT(next + 1);
    VALID(IN(1)->shape.rank == 4 && c->out->shape.rank == 4 && is_activation(activation));
    Image x = image(IN(0), nchw), filter = image(IN(1), false), y = image(c->out, nchw);
    VALID(filter.c == x.c && is_vector(IN(2), filter.n));
    rows.taps = filter.h, columns.taps = filter.w;
    if (!is_explicit) {
        VALID(is_vector(IN(3), 4));
        FOR(i, 4) VALID(IN(3)->values[i] == c->out->shape.dims[i]);
    }
    TRY(settle(&rows, y.h));
    TRY(settle(&columns, y.w));
    if (rows.scheme == 1) /* the padding at the end may be negative */
        rows.after = excess(rows, y.h) - rows.before, columns.after = excess(columns, y.w) - columns.before;
    int height = (x.h - 1) * rows.stride + rows.taps - rows.before - rows.after;
    int width = (x.w - 1) * columns.stride + columns.taps - columns.before - columns.after;
    RESULT(image_shape(x.n, height, width, filter.n, nchw));
    EACH_PIXEL(y, n, h, w) FOR(k, y.c) PIXEL(y, n, h, w, k) = bias(c, k);
    EACH_PIXEL(x, n, h, w) EACH_TAP(y, h, w) FOR(k, y.c)
        PIXEL(y, n, row, column, k) += dot(&PIXEL(x, n, h, w, 0), x.dc, &PIXEL(filter, k, i, j, 0), x.c);
    FOR(i, size_of(c->out->shape)) y.values[i] = activate(activation, y.values[i]);
    return OK;
}

int fully_connected(const Call *c) {
    VALID(IN(1)->shape.rank == 2 && is_activation(INT(3)));
    int units = IN(1)->shape.dims[0], depth = IN(1)->shape.dims[1], size = size_of(IN(0)->shape);
    VALID(size % depth == 0 && is_vector(IN(2), units));
    RESULT(((Shape){2, {size / depth, units}}));
    FOR(row, size / depth) FOR(k, units) {
        double sum = dot(IN(0)->values + row * depth, 1, IN(1)->values + k * depth, depth);
        c->out->values[row * units + k] = activate(INT(3), sum + bias(c, k));
    }
    return OK;
}

int pool(const Call *c) {
    Window rows, columns;
    int next = read_windows(c, 1, c->count >= 10, &rows, &columns);
    columns.taps = INT(next), rows.taps = INT(next + 1);
    int activation = INT(next + 2), nchw = OPTIONAL(next + 3, 0);
    VALID(is_activation(activation));
    Image x = image(IN(0), nchw);
    TRY(settle(&rows, x.h));
    TRY(settle(&columns, x.w));
    RESULT(image_shape(x.n, outputs(rows, x.h), outputs(columns, x.w), x.c, nchw));
    Image y = image(c->out, nchw);
    EACH_PIXEL(y, n, h, w) FOR(k, y.c) {
        double sum = 0, squares = 0, most = -INFINITY, count = 0;
        EACH_TAP(x, h, w) {
            double value = PIXEL(x, n, row, column, k);
            sum += value, squares += value * value, most = value > most ? value : most, count++;
        }
        double result = c->code == MAX_POOL_2D ? most : c->code == L2_POOL_2D ? sqrt(squares / count) : sum / count;
        PIXEL(y, n, h, w, k) = activate(activation, result);
    }
    return OK;
}

/* Android finds positions in float32, which decides the nearest neighbour at a tie. */
static float position(int index, int from, int to, bool aligns, bool halves) {
    float scale = aligns && to > 1 ? (from - 1) / (float)(to - 1) : from / (float)to;
    return (index + (halves ? 0.5f : 0)) * scale;
}

static int inside(float index, int size) { return index < 0 ? 0 : index >= size ? size - 1 : index; }

int resize(const Call *c) {
    bool nchw = OPTIONAL(3, 0), aligns = OPTIONAL(4, 0), halves = OPTIONAL(5, 0), by_scale = IN(1)->type != INT32;
    Image x = image(IN(0), nchw);
    int width = by_scale ? floorf(x.w * (float)NUMBER(1)) : INT(1);
    int height = by_scale ? floorf(x.h * (float)NUMBER(2)) : INT(2);
    VALID(!(aligns && halves));
    RESULT(image_shape(x.n, height, width, x.c, nchw));
    Image y = image(c->out, nchw);
    EACH_PIXEL(y, n, h, w) {
        float v = position(h, x.h, y.h, aligns, halves), u = position(w, x.w, y.w, aligns, halves);
        if (c->code == RESIZE_NEAREST_NEIGHBOR) v = aligns ? roundf(v) : floorf(v), u = aligns ? roundf(u) : floorf(u);
        else if (halves) v -= 0.5f, u -= 0.5f;
        int top = inside(floorf(v), x.h), bottom = inside(ceilf(v), x.h);
        int left = inside(floorf(u), x.w), right = inside(ceilf(u), x.w);
        double down = v - floorf(v), across = u - floorf(u);
        FOR(k, y.c) {
            double upper = PIXEL(x, n, top, left, k) * (1 - across) + PIXEL(x, n, top, right, k) * across;
            double lower = PIXEL(x, n, bottom, left, k) * (1 - across) + PIXEL(x, n, bottom, right, k) * across;
            PIXEL(y, n, h, w, k) = upper * (1 - down) + lower * down;
        }
    }
    return OK;
}
