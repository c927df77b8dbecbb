/* Android 10: devices, per-channel scales, caching and bursts. */
#include <stdio.h>
#include <sys/stat.h>

#include "stand_in.h"

RAISES_LEVEL_TO(29)

API int ANeuralNetworks_getDeviceCount(uint32_t *count) {
    ENTER;
    GIVEN(count);
    *count = device_count;
    return OK;
}

API int ANeuralNetworks_getDevice(uint32_t index, Device **device) {
    ENTER;
    GIVEN(device);
    VALID(index < device_count);
    *device = &devices[index];
    return OK;
}

static int check_devices(const Device *const *set, uint32_t count) {
    GIVEN(set);
    VALID(count > 0);
    FOR(i, count) {
        GIVEN(set[i]);
        VALID(set[i] >= devices && set[i] < devices + device_count);
        FOR(j, i) VALID(set[i] != set[j]);
    }
    return OK;
}

#define PROPERTY(Name, Type, value) \
    API int ANeuralNetworksDevice_get##Name(const Device *device, Type *answer) { \
        ENTER; \
        GIVEN(answer); \
        TRY(check_devices(&device, 1)); \
        *answer = value; \
        return OK; \
    }
PROPERTY(Name, const char *, device->name)
PROPERTY(Version, const char *, device->version)
PROPERTY(Type, int32_t, device->type)
PROPERTY(FeatureLevel, int64_t, device->level ? device->level : api_level)

API int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(Model *model, int32_t index, const ChannelParams *given) {
    ENTER;
    UNFINISHED(model, MODEL);
    GIVEN(given && given->scales);
    VALID((uint32_t)index < model->operand_count);
    Operand *x = &model->operands[index];
    VALID(x->type == PER_CHANNEL && given->axis < (uint32_t)x->shape.rank);
    VALID(given->count == (uint32_t)x->shape.dims[given->axis]);
    FOR(i, given->count) VALID(given->scales[i] > 0);
    size_t bytes = given->count * sizeof(float);
    x->channel_axis = given->axis, x->channel_scales = memcpy(realloc(x->channel_scales, bytes), given->scales, bytes);
    return OK;
}

API int ANeuralNetworksModel_getSupportedOperationsForDevices(const Model *model, const Device *const *set,
                                                              uint32_t count, bool *answers) {
    ENTER;
    LIVE(model, MODEL);
    GIVEN(answers);
    STATE(model->is_finished);
    TRY(check_devices(set, count));
    FOR(i, model->operation_count) answers[i] = supports(set, count, model, &model->operations[i]);
    return OK;
}

API int ANeuralNetworksCompilation_createForDevices(Model *model, const Device *const *set, uint32_t count,
                                                    Compilation **compilation) {
    ENTER;
    GIVEN(compilation);
    *compilation = NULL;
    TRY(check_devices(set, count));
    TRY(compilation_of(model, compilation));
    memcpy((*compilation)->devices, set, count * sizeof *set);
    (*compilation)->device_count = count;
    return OK;
}

API int ANeuralNetworksCompilation_setCaching(Compilation *compilation, const char *folder, const uint8_t *token) {
    ENTER;
    UNFINISHED(compilation, COMPILATION);
    GIVEN(folder && token);
    struct stat status;
    VALID(!stat(folder, &status) && S_ISDIR(status.st_mode));
    char *end = compilation->cache_file = realloc(compilation->cache_file, strlen(folder) + 2 * TOKEN_BYTES + 2);
    end += sprintf(end, "%s/", folder);
    FOR(i, TOKEN_BYTES) end += sprintf(end, "%02x", token[i]);
    return OK;
}

API int ANeuralNetworksExecution_compute(Execution *e) {
    ENTER;
    LIVE(e, EXECUTION);
    TRY(start(e));
    return compute(e);
}

static int output_shape(Execution *e, uint32_t index, Shape *shape) {
    LIVE(e, EXECUTION);
    STATE(e->state == COMPLETED);
    const Model *model = e->compilation->model;
    VALID(index < model->output_count);
    *shape = model->operands[model->outputs[index]].shape;
    return OK;
}

API int ANeuralNetworksExecution_getOutputOperandRank(Execution *e, int32_t index, uint32_t *rank) {
    ENTER;
    GIVEN(rank);
    Shape shape;
    TRY(output_shape(e, index, &shape));
    *rank = shape.rank;
    return OK;
}

API int ANeuralNetworksExecution_getOutputOperandDimensions(Execution *e, int32_t index, uint32_t *dims) {
    ENTER;
    GIVEN(dims);
    Shape shape;
    TRY(output_shape(e, index, &shape));
    FOR(i, shape.rank) dims[i] = shape.dims[i];
    return OK;
}

API int ANeuralNetworksBurst_create(Compilation *compilation, Burst **burst) {
    ENTER;
    GIVEN(burst);
    *burst = NULL;
    LIVE(compilation, COMPILATION);
    STATE(compilation->is_usable);
    *burst = create(BURST, sizeof(Burst));
    use(*burst, (*burst)->compilation = compilation);
    return OK;
}

API void ANeuralNetworksBurst_free(Burst *burst) {
    ENTER_INFALLIBLE;
    if (may_free(burst, BURST)) destroy(burst);
}

API int ANeuralNetworksExecution_burstCompute(Execution *e, Burst *burst) {
    ENTER;
    LIVE(e, EXECUTION);
    LIVE(burst, BURST);
    VALID(e->compilation == burst->compilation);
    TRY(start(e));
    return compute(e);
}
