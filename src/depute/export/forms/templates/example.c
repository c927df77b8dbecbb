/* @mark. Runs the model once:
 *
 *     @{name}_example [INPUT ... [OUTPUT ...]]
 *
 * Each is a file with a tensor's bytes. Inputs that are not given are zeros. */
#include <stdio.h>
#include <stdlib.h>

#include "@name.h"

enum { TENSOR_COUNT = @{NAME}_INPUT_COUNT + @{NAME}_OUTPUT_COUNT };

static const @{name}_tensor *describe(int i) {
  return i < @{NAME}_INPUT_COUNT ? &@{name}_inputs[i] : &@{name}_outputs[i - @{NAME}_INPUT_COUNT];
}

/* Returns whether it failed. */
static int transfer(const char *path, void *values, size_t size, int is_output) {
  FILE *stream = fopen(path, is_output ? "wb" : "rb");
  int is_done = stream && (is_output ? fwrite(values, 1, size, stream) == size
                                     : fread(values, 1, size, stream) == size && getc(stream) == EOF);
  if (stream && fclose(stream)) is_done = 0;
  if (!is_done) fprintf(stderr, "%s: cannot %s exactly %zu bytes\n", path, is_output ? "write" : "read", size);
  return !is_done;
}

int main(int argc, char **argv) {
  void *buffers[TENSOR_COUNT + 1];
  @name *handle = @{name}_create(2);
  int has_failed = !handle;
  for (int i = 0; i < TENSOR_COUNT; i++) has_failed |= !(buffers[i] = calloc(1, describe(i)->bytes + 1));
  if (has_failed) fputs("there is not enough memory\n", stderr);

  for (int i = 0; !has_failed && i < @{NAME}_INPUT_COUNT && i + 1 < argc; i++)
    has_failed = transfer(argv[i + 1], buffers[i], describe(i)->bytes, 0);
  if (!has_failed && @{name}_run(handle, (const void *const *)buffers, buffers + @{NAME}_INPUT_COUNT)) {
    fprintf(stderr, "%s\n", @{name}_error(handle));
    has_failed = 1;
  }
  for (int i = @{NAME}_INPUT_COUNT; !has_failed && i < TENSOR_COUNT && i + 1 < argc; i++)
    has_failed = transfer(argv[i + 1], buffers[i], describe(i)->bytes, 1);
  if (!has_failed) printf("ran with %s kernels\n", @{name}_instruction_set(handle));

  @{name}_destroy(handle);
  for (int i = 0; i < TENSOR_COUNT; i++) free(buffers[i]);
  return has_failed;
}
