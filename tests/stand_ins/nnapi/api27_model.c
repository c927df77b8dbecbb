/* Android 8.1: memory and models. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stand_in.h"

RAISES_LEVEL_TO(27)

API int ANeuralNetworksMemory_createFromFd(size_t size, int protection, int fd, size_t offset, Memory **memory) {
    ENTER;
    GIVEN(memory);
    *memory = NULL;
    struct stat file;
    VALID(size > 0 && !fstat(fd, &file) && offset + size <= (size_t)file.st_size && offset % getpagesize() == 0);
    void *base = mmap(NULL, size, protection, MAP_SHARED, fd, offset);
    CHECK(UNMAPPABLE, base != MAP_FAILED);
    *memory = create(MEMORY, sizeof(Memory));
    (*memory)->base = base, (*memory)->size = size, (*memory)->protection = protection;
    return OK;
}

API void ANeuralNetworksMemory_free(Memory *memory) {
    ENTER_INFALLIBLE;
    if (may_free(memory, MEMORY)) munmap(memory->base, memory->size), destroy(memory);
}

API int ANeuralNetworksModel_create(Model **model) {
    ENTER;
    GIVEN(model);
    *model = create(MODEL, sizeof(Model));
    return OK;
}

static bool is_intact(const Operand *x) { return !x->borrowed || x->checksum == checksum(0, x->borrowed, bytes_of(x)); }

API void ANeuralNetworksModel_free(Model *model) {
    ENTER_INFALLIBLE;
    if (!may_free(model, MODEL)) return;
    FOR(i, model->operand_count) {
        if (!is_intact(&model->operands[i])) violation(BAD_DATA, __func__, "a constant did not outlive the model");
        free(model->operands[i].channel_scales);
    }
    FOR(i, model->operation_count) free(model->operations[i].inputs);
    free(model->operands), free(model->operations), free(model->inputs), free(model->outputs), free(model->order);
    destroy(model);
}

API int ANeuralNetworksModel_addOperand(Model *model, const OperandType *type) {
    ENTER;
    UNFINISHED(model, MODEL);
    GIVEN(type);
    TRY(check_type(type));
    Operand x = {.type = type->type, .scale = type->scale, .zero = type->zero, .shape.rank = type->rank};
    FOR(i, type->rank) x.shape.dims[i] = type->dims[i];
    model->operands = realloc(model->operands, (model->operand_count + 1) * sizeof x);
    model->operands[model->operand_count++] = x;
    return OK;
}

static int set_value(Model *model, uint32_t index, const void *data, size_t length, bool copies) {
    VALID(index < model->operand_count);
    Operand *x = &model->operands[index];
    VALID(x->source == UNDEFINED && (!data || (length && length == bytes_of(x))));
    x->source = data ? CONSTANT : OMITTED, x->checksum = checksum(0, data, length);
    if (data && copies) memcpy(x->copied, data, length);
    else x->borrowed = data;
    return OK;
}

API int ANeuralNetworksModel_setOperandValue(Model *model, int32_t index, const void *data, size_t length) {
    ENTER;
    UNFINISHED(model, MODEL);
    GIVEN(data || !length);
    return set_value(model, index, data, length, length <= MAX_COPIED);
}

API int ANeuralNetworksModel_setOperandValueFromMemory(Model *model, int32_t index, const Memory *memory,
                                                       size_t offset, size_t length) {
    ENTER;
    UNFINISHED(model, MODEL);
    LIVE(memory, MEMORY);
    VALID(length <= memory->size && offset <= memory->size - length && memory->protection & PROT_READ);
    TRY(set_value(model, index, memory->base + offset, length, false));
    use(model, memory);
    return OK;
}

static uint32_t *copy_of(const uint32_t *indices, uint32_t count) {
    return memcpy(malloc(count * sizeof *indices), indices, count * sizeof *indices);
}

API int ANeuralNetworksModel_addOperation(Model *model, int32_t code, uint32_t input_count, const uint32_t *inputs,
                                          uint32_t output_count, const uint32_t *outputs) {
    ENTER;
    UNFINISHED(model, MODEL);
    GIVEN(inputs && outputs);
    bool stand_in_has_the_operation = kernel_of(code);
    VALID(stand_in_has_the_operation);
    VALID(input_count > 0 && output_count == 1);
    FOR(i, input_count) VALID(inputs[i] < model->operand_count);
    VALID(outputs[0] < model->operand_count && model->operands[outputs[0]].source == UNDEFINED);
    Operation operation = {code, 0, input_count, (uint32_t *)inputs, outputs[0]};
    Call call = call_of(model, &operation);
    int status = check_operation(&call, &operation.level);
    free(call.in);
    TRY(status);
    note("operation %d on type %d", code, model->operands[inputs[0]].type);
    operation.inputs = copy_of(inputs, input_count);
    call.out->source = COMPUTED;
    model->operations = realloc(model->operations, (model->operation_count + 1) * sizeof operation);
    model->operations[model->operation_count++] = operation;
    return OK;
}

API int ANeuralNetworksModel_identifyInputsAndOutputs(Model *model, uint32_t input_count, const uint32_t *inputs,
                                                      uint32_t output_count, const uint32_t *outputs) {
    ENTER;
    UNFINISHED(model, MODEL);
    GIVEN(inputs && outputs);
    STATE(!model->is_identified);
    FOR(i, input_count) {
        VALID(inputs[i] < model->operand_count && model->operands[inputs[i]].source == UNDEFINED);
        FOR(j, i) VALID(inputs[i] != inputs[j]);
    }
    FOR(i, output_count) {
        VALID(outputs[i] < model->operand_count);
        FOR(j, i) VALID(outputs[i] != outputs[j]);
        FOR(j, input_count) VALID(outputs[i] != inputs[j]);
    }
    FOR(i, input_count) model->operands[inputs[i]].source = INPUT;
    model->inputs = copy_of(inputs, model->input_count = input_count);
    model->outputs = copy_of(outputs, model->output_count = output_count);
    model->is_identified = true;
    return OK;
}

API int ANeuralNetworksModel_finish(Model *model) {
    ENTER;
    UNFINISHED(model, MODEL);
    TRY(check_graph(model));
    model->is_finished = true;
    return OK;
}
