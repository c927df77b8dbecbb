/* Android 9. */
#include "stand_in.h"

RAISES_LEVEL_TO(28)

API int ANeuralNetworksModel_relaxComputationFloat32toFloat16(Model *model, bool allows) {
    ENTER;
    UNFINISHED(model, MODEL);
    model->is_relaxed = allows;
    return OK;
}
