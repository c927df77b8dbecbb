/* Android 12. */
#include "stand_in.h"

RAISES_LEVEL_TO(31)

API int64_t ANeuralNetworks_getRuntimeFeatureLevel(void) {
    ENTER_INFALLIBLE;
    return api_level;
}

API int ANeuralNetworksExecution_setReusable(Execution *e, bool is_reusable) {
    ENTER;
    LIVE(e, EXECUTION);
    STATE(e->state == PREPARATION);
    e->is_reusable = is_reusable;
    return OK;
}
