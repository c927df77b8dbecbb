/* Android 8.1: compilations and executions. */
#include <stdio.h>
#include <sys/mman.h>

#include "stand_in.h"

int compilation_of(Model *model, Compilation **compilation) {
    LIVE(model, MODEL);
    STATE(model->is_finished);
    *compilation = create(COMPILATION, sizeof(Compilation));
    use(*compilation, (*compilation)->model = model);
    return OK;
}

API int ANeuralNetworksCompilation_create(Model *model, Compilation **compilation) {
    ENTER;
    GIVEN(compilation);
    *compilation = NULL;
    return compilation_of(model, compilation);
}

API void ANeuralNetworksCompilation_free(Compilation *compilation) {
    ENTER_INFALLIBLE;
    if (may_free(compilation, COMPILATION)) free(compilation->cache_file), destroy(compilation);
}

API int ANeuralNetworksCompilation_setPreference(Compilation *compilation, int32_t preference) {
    ENTER;
    UNFINISHED(compilation, COMPILATION);
    VALID(preference >= 0 && preference <= 2);
    note("preference %d", preference);
    return OK;
}

/* Android cannot see that two models share a token, and runs the wrong one. This can. */
static int consult_cache(const Compilation *compilation) {
    uint64_t own = fingerprint(compilation->model), stored;
    FILE *file = fopen(compilation->cache_file, "a+b");
    if (!file) return OK;
    rewind(file);
    bool is_hit = fread(&stored, sizeof stored, 1, file);
    if (!is_hit) fwrite(&own, sizeof own, 1, file);
    fclose(file);
    note(is_hit ? "cache hit" : "cache miss");
    bool token_is_unique = !is_hit || stored == own;
    CHECK(OP_FAILED, token_is_unique);
    return OK;
}

API int ANeuralNetworksCompilation_finish(Compilation *compilation) {
    ENTER;
    UNFINISHED(compilation, COMPILATION);
    compilation->is_finished = true;
    const Model *model = compilation->model;
    if (compilation->device_count)
        FOR(i, model->operation_count)
            VALID(supports(compilation->devices, compilation->device_count, model, &model->operations[i]));
    FOR(i, compilation->device_count) note("compiled for %s", compilation->devices[i]->name);
    if (compilation->cache_file) TRY(consult_cache(compilation));
    compilation->is_usable = true;
    return OK;
}

API int ANeuralNetworksExecution_create(Compilation *compilation, Execution **execution) {
    ENTER;
    GIVEN(execution);
    *execution = NULL;
    LIVE(compilation, COMPILATION);
    STATE(compilation->is_usable);
    Execution *e = *execution = create(EXECUTION, sizeof(Execution));
    use(e, e->compilation = compilation);
    e->inputs = calloc(compilation->model->input_count, sizeof(Argument));
    e->outputs = calloc(compilation->model->output_count, sizeof(Argument));
    return OK;
}

API void ANeuralNetworksExecution_free(Execution *e) {
    ENTER_INFALLIBLE;
    if (may_free(e, EXECUTION)) free(e->inputs), free(e->outputs), destroy(e);
}

static int set(Execution *e, bool is_output, uint32_t index, const OperandType *type, const void *data, size_t length) {
    LIVE(e, EXECUTION);
    GIVEN(data || !length);
    STATE(e->state == PREPARATION);
    const Model *model = e->compilation->model;
    VALID(index < (is_output ? model->output_count : model->input_count));
    const Operand *x = &model->operands[(is_output ? model->outputs : model->inputs)[index]];
    Argument *argument = &(is_output ? e->outputs : e->inputs)[index];
    STATE(!argument->is_set);
    VALID(!data || (length && length == bytes_of(x)));
    if (data && type) {
        TRY(check_type(type));
        VALID(type->type == x->type && type->scale == x->scale && type->zero == x->zero);
        VALID((int)type->rank == x->shape.rank);
        FOR(i, type->rank) VALID((int)type->dims[i] == x->shape.dims[i]);
    }
    *argument = (Argument){true, (void *)data, length};
    return OK;
}

static int set_from(Execution *e, bool is_output, uint32_t index, const OperandType *type, const Memory *memory,
                    size_t offset, size_t length) {
    LIVE(memory, MEMORY);
    VALID(length <= memory->size && offset <= memory->size - length);
    VALID(memory->protection & (is_output ? PROT_WRITE : PROT_READ));
    TRY(set(e, is_output, index, type, memory->base + offset, length));
    use(e, memory);
    return OK;
}

API int ANeuralNetworksExecution_setInput(Execution *e, int32_t index, const OperandType *type, const void *data, size_t length) {
    ENTER;
    return set(e, false, index, type, data, length);
}

API int ANeuralNetworksExecution_setOutput(Execution *e, int32_t index, const OperandType *type, void *data, size_t length) {
    ENTER;
    return set(e, true, index, type, data, length);
}

API int ANeuralNetworksExecution_setInputFromMemory(Execution *e, int32_t index, const OperandType *type,
                                                    const Memory *memory, size_t offset, size_t length) {
    ENTER;
    return set_from(e, false, index, type, memory, offset, length);
}

API int ANeuralNetworksExecution_setOutputFromMemory(Execution *e, int32_t index, const OperandType *type,
                                                     const Memory *memory, size_t offset, size_t length) {
    ENTER;
    return set_from(e, true, index, type, memory, offset, length);
}

/* Nothing is computed until the wait, so that a caller who does not wait finds no results. */
API int ANeuralNetworksExecution_startCompute(Execution *e, Event **event) {
    ENTER;
    GIVEN(event);
    *event = NULL;
    LIVE(e, EXECUTION);
    TRY(start(e));
    *event = create(EVENT, sizeof(Event));
    use(*event, (*event)->execution = e);
    return OK;
}

API int ANeuralNetworksEvent_wait(Event *event) {
    ENTER;
    LIVE(event, EVENT);
    if (!event->is_done) event->status = compute(event->execution), event->is_done = true;
    return event->status;
}

API void ANeuralNetworksEvent_free(Event *event) {
    ENTER_INFALLIBLE;
    if (may_free(event, EVENT)) destroy(event);
}
