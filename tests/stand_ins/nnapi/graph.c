/* Checks a whole model, and runs it. */
#include "kernels.h"

/* The caller frees `in`. */
Call call_of(const Model *model, const Operation *operation) {
    Operand **in = malloc(operation->count * sizeof *in);
    FOR(i, operation->count) in[i] = &model->operands[operation->inputs[i]];
    return (Call){operation->code, operation->count, in, &model->operands[operation->output]};
}

static void forget(Operand *x) { free(x->values), x->values = NULL; }

static bool is_parameter(const Call *c, int i) { return i && (!is_tensor(IN(i)->type) || IN(i)->type == TENSOR_INT32); }

static int check_presence(const Call *c, bool has_values) {
    FOR(i, c->count) {
        bool is_there = has_values ? IN(i)->values != NULL : IN(i)->source != OMITTED && bytes_of(IN(i));
        VALID(is_there || (c->code == TRANSPOSE && i == 1));
    }
    VALID(bytes_of(c->out));
    return OK;
}

/* If its parameters are constants, a kernel can check shapes and values before any run. */
static int rehearse(const Call *c) {
    TRY(check_presence(c, false));
    FOR(i, c->count) if (is_parameter(c, i) && IN(i)->source != CONSTANT) return OK;
    FOR(i, c->count) if (is_parameter(c, i)) decode(IN(i), constant_data(IN(i)));
    int status = kernel_of(c->code)(c);
    FOR(i, c->count) forget(IN(i));
    return status;
}

static int sort(Model *model) {
    bool is_ready[model->operand_count];
    uint32_t count = 0, before;
    FOR(i, model->operand_count) is_ready[i] = model->operands[i].source != COMPUTED;
    model->order = realloc(model->order, model->operation_count * sizeof *model->order);
    do {
        before = count;
        FOR(i, model->operation_count) {
            const Operation *operation = &model->operations[i];
            bool can_run = !is_ready[operation->output];
            FOR(j, operation->count) can_run &= is_ready[operation->inputs[j]];
            if (can_run) is_ready[operation->output] = true, model->order[count++] = i;
        }
    } while (count > before);
    bool has_no_cycle = count == model->operation_count;
    VALID(has_no_cycle);
    return OK;
}

int check_graph(Model *model) {
    VALID(model->input_count && model->output_count && model->operation_count);
    FOR(i, model->operand_count) {
        const Operand *x = &model->operands[i];
        VALID(x->source != UNDEFINED && (x->type != PER_CHANNEL || x->channel_scales));
    }
    FOR(i, model->output_count) VALID(model->operands[model->outputs[i]].source == COMPUTED);
    TRY(sort(model));
    FOR(i, model->operation_count) {
        Call call = call_of(model, &model->operations[i]);
        int status = rehearse(&call);
        free(call.in);
        TRY(status);
    }
    return OK;
}

bool supports(const Device *const *set, uint32_t count, const Model *model, const Operation *operation) {
    const Operand *all = model->operands;
    bool has_floats = is_float(all[operation->inputs[0]].type) || is_float(all[operation->output].type);
    FOR(i, count) {
        const Device *device = set[i];
        bool is_too_old = device->level && device->level < operation->level;
        if (!is_too_old && !device->lacks[operation->code] && !(has_floats && device->lacks_floats)) return true;
    }
    return false;
}

#define MIX(value) sum = checksum(sum, &(value), sizeof(value))

uint64_t fingerprint(const Model *model) {
    uint64_t sum = model->is_relaxed;
    FOR(i, model->operand_count) {
        const Operand *x = &model->operands[i];
        MIX(x->type), MIX(x->shape), MIX(x->scale), MIX(x->zero), MIX(x->source), MIX(x->checksum);
        if (x->channel_scales) FOR(j, x->shape.dims[x->channel_axis]) MIX(x->channel_scales[j]);
    }
    FOR(i, model->operation_count) {
        const Operation *operation = &model->operations[i];
        MIX(operation->code), MIX(operation->output);
        FOR(j, operation->count) MIX(operation->inputs[j]);
    }
    FOR(i, model->input_count) MIX(model->inputs[i]);
    FOR(i, model->output_count) MIX(model->outputs[i]);
    return sum;
}

static bool overlap(Argument a, Argument b) {
    return (char *)a.data < (char *)b.data + b.length && (char *)b.data < (char *)a.data + a.length;
}

int start(Execution *e) {
    const Model *model = e->compilation->model;
    STATE(e->state == PREPARATION || (e->state == COMPLETED && e->is_reusable));
    FOR(i, model->input_count) VALID(e->inputs[i].is_set);
    FOR(i, model->output_count) {
        VALID(e->outputs[i].is_set);
        FOR(j, i) VALID(!overlap(e->outputs[i], e->outputs[j]));
        FOR(j, model->input_count) VALID(!overlap(e->outputs[i], e->inputs[j]));
    }
    e->state = COMPUTATION;
    return OK;
}

/* Each result is rounded to its type, and a relaxed model's to float16 where that has the range. */
static int run(const Call *c, bool is_relaxed) {
    TRY(check_presence(c, true));
    Operand *y = c->out;
    y->values = malloc(size_of(y->shape) * sizeof(double));
    TRY(kernel_of(c->code)(c));
    if (is_relaxed && y->type == TENSOR_FLOAT32)
        FOR(i, size_of(y->shape)) if (fabs(y->values[i]) <= 65504) y->values[i] = (_Float16)y->values[i];
    void *stored = malloc(bytes_of(y));
    encode(y, stored);
    decode(y, stored);
    free(stored);
    return OK;
}

static int run_all(Execution *e, Model *model) {
    FOR(i, model->operand_count) {
        Operand *x = &model->operands[i];
        if (x->source != CONSTANT) continue;
        bool constant_is_unchanged = x->checksum == checksum(0, constant_data(x), bytes_of(x));
        VALID(constant_is_unchanged);
        decode(x, constant_data(x));
    }
    FOR(i, model->input_count) if (e->inputs[i].data) decode(&model->operands[model->inputs[i]], e->inputs[i].data);
    FOR(i, model->operation_count) {
        Call call = call_of(model, &model->operations[model->order[i]]);
        int status = run(&call, model->is_relaxed);
        free(call.in);
        TRY(status);
    }
    FOR(i, model->output_count) if (e->outputs[i].data) encode(&model->operands[model->outputs[i]], e->outputs[i].data);
    return OK;
}

int compute(Execution *e) {
    Model *model = e->compilation->model;
    int status = run_all(e, model);
    FOR(i, model->operand_count) forget(&model->operands[i]);
    e->state = COMPLETED;
    return status ? OP_FAILED : OK;
}
