/* The books that the stand-in keeps, and the StandIn_ functions with which tests steer it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "stand_in.h"

int api_level;
Device devices[MAX_DEVICES];
uint32_t device_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Object *live;
static int calls_to_failure, failure;

typedef struct { char text[1 << 18]; size_t length; } Log;
static Log trace, violations;

static void append(Log *log, const char *line) {
    if (log->length + strlen(line) + 2 < sizeof log->text)
        log->length += sprintf(log->text + log->length, "%s\n", line);
}

void note(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    append(&trace, line);
}

int violation(int status, const char *where, const char *rule) {
    char line[512];
    snprintf(line, sizeof line, "%s: %s", where, rule);
    append(&violations, line);
    return status;
}

int enter(const char *function, bool can_fail) {
    pthread_mutex_lock(&lock);
    bool fails = can_fail && calls_to_failure && !--calls_to_failure;
    note(fails ? "failed %s" : "%s", function + strlen("ANeuralNetworks"));
    return fails ? failure : OK;
}

void leave(int *unused) { pthread_mutex_unlock(&lock); }

void *create(Kind kind, size_t size) {
    Object *object = calloc(1, size);
    *object = (Object){.kind = kind, .next = live};
    return live = object;
}

bool is_live(const void *handle, Kind kind) {
    for (Object *object = live; object; object = object->next)
        if (object == handle) return object->kind == kind;
    return false;
}

void use(void *user, const void *used) {
    Object *object = user;
    object->used = realloc(object->used, (object->used_count + 1) * sizeof *object->used);
    (object->used[object->used_count++] = (Object *)used)->users++;
}

/* What is freed too early is kept, so that it shows as a leak and not as a crash. */
bool may_free(void *handle, Kind kind) {
    if (!handle) return false;
    if (!is_live(handle, kind)) return violation(false, "free", "the object is not live");
    return !((Object *)handle)->users || violation(false, "free", "another object still uses it");
}

void destroy(void *handle) {
    Object *object = handle, **link = &live;
    while (*link != object) link = &(*link)->next;
    *link = object->next;
    FOR(i, object->used_count) object->used[i]->users--;
    free(object->used);
    free(object);
}

/* A `level` of 0 is that of the library. Returns the device's number. */
API int StandIn_addDevice(const char *name, const char *version, int type, int level, bool has_floats) {
    if (device_count == MAX_DEVICES) return -1;
    Device *device = &devices[device_count];
    *device = (Device){.type = type, .level = level, .lacks_floats = !has_floats};
    snprintf(device->name, sizeof device->name, "%s", name);
    snprintf(device->version, sizeof device->version, "%s", version);
    return device_count++;
}

API void StandIn_removeDevices(void) { device_count = 0; }
API void StandIn_withhold(int device, int operation) { devices[device].lacks[operation] = true; }

/* Of the calls that return a status, the `nth` from now returns this one, and does nothing. */
API void StandIn_fail(int nth, int status) { calls_to_failure = nth, failure = status; }

API int StandIn_liveObjects(void) {
    int count = 0;
    for (Object *object = live; object; object = object->next) count++;
    return count;
}

/* A line for each call, and for what came of it. */
API const char *StandIn_trace(void) { return trace.text; }
/* A line for each rule that a caller broke. */
API const char *StandIn_violations(void) { return violations.text; }

API void StandIn_clearLogs(void) {
    trace.text[0] = violations.text[0] = trace.length = violations.length = 0;
}

API void StandIn_reset(void) {
    StandIn_clearLogs();
    calls_to_failure = device_count = 0;
    StandIn_addDevice("stand-in-npu", "1", 4, 0, true);
    StandIn_addDevice("nnapi-reference", "1", 2, 0, true);
}

__attribute__((constructor)) static void at_load(void) { StandIn_reset(); }
