/* Android 11. Clients recognise it by this function. Nothing here ever times out. */
#include "stand_in.h"

RAISES_LEVEL_TO(30)

API int ANeuralNetworksCompilation_setTimeout(Compilation *compilation, uint64_t nanoseconds) {
    ENTER;
    UNFINISHED(compilation, COMPILATION);
    VALID(compilation->device_count == 1);
    return OK;
}
