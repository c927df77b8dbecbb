/* The methods of the Kotlin object `Native`. A handle is a pointer, which the Kotlin holds as a
 * Long. It has checked the handle and the buffers. */
#include <stddef.h>

#define METHOD(method) __attribute__((visibility("default"))) Java_@{mangled}_Native_##method

/* JNIEnv points to a table of functions, whose places the JNI specification fixes. */
typedef void (*const *Environment)(void);
typedef void *Object;
enum {
  DELETE_LOCAL_REF = 23,
  NEW_STRING_UTF = 167,
  GET_OBJECT_ARRAY_ELEMENT = 173,
  GET_DIRECT_BUFFER_ADDRESS = 230,
};
#define JNI(place, Result, ...) ((Result (*)(Environment *, __VA_ARGS__))(*env)[place])

#if @has_delegate

void *@{name}_delegate_create(int), @{name}_delegate_destroy(void *);
int @{name}_delegate_nodes_taken(void *);

void *METHOD(createDelegate)(Environment *env, Object self, int threads) { return @{name}_delegate_create(threads); }
int METHOD(nodesTaken)(Environment *env, Object self, void *handle) { return @{name}_delegate_nodes_taken(handle); }
void METHOD(destroyDelegate)(Environment *env, Object self, void *handle) { @{name}_delegate_destroy(handle); }

#endif

#if @has_standalone

enum { INPUTS = @inputs, OUTPUTS = @outputs };

void *@{name}_create(int), @{name}_reset(void *), @{name}_destroy(void *);
int @{name}_run(void *, void *const *, void *const *);
const char *@{name}_error(void *), *@{name}_instruction_set(void *);

void *METHOD(create)(Environment *env, Object self, int threads) { return @{name}_create(threads); }
void METHOD(reset)(Environment *env, Object self, void *handle) { @{name}_reset(handle); }
void METHOD(destroy)(Environment *env, Object self, void *handle) { @{name}_destroy(handle); }

Object METHOD(instructionSet)(Environment *env, Object self, void *handle) {
  return JNI(NEW_STRING_UTF, Object, const char *)(env, @{name}_instruction_set(handle));
}

Object METHOD(run)(Environment *env, Object self, void *handle, Object buffers) {
  void *addresses[INPUTS + OUTPUTS + 1];
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    Object buffer = JNI(GET_OBJECT_ARRAY_ELEMENT, Object, Object, int)(env, buffers, i);
    addresses[i] = JNI(GET_DIRECT_BUFFER_ADDRESS, void *, Object)(env, buffer);
    JNI(DELETE_LOCAL_REF, void, Object)(env, buffer); /* the array keeps it alive */
  }
  if (!@{name}_run(handle, addresses, addresses + INPUTS)) return NULL;
  return JNI(NEW_STRING_UTF, Object, const char *)(env, @{name}_error(handle));
}

#endif
