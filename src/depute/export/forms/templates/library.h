/* @mark. The interface of the library "@name". */
#ifndef DEPUTE_@{NAME}_H
#define DEPUTE_@{NAME}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

@parts
#ifdef __cplusplus
}
#endif

#endif
