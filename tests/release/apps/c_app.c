/* An app that was written against the first exported headers, and uses all that they declare. It
 * never changes. "alone" is a C library and "plug" a delegate, both of one RELU on int8 [1, 4]. */
#include <assert.h>
#include <string.h>

#include "alone.h"
#include "plug.h"

int main(void) {
  static const int numbers[] = {ALONE_OK, ALONE_BAD_ARGUMENT, ALONE_FAILED, ALONE_FLOAT32, ALONE_INT32,
                                ALONE_UINT8, ALONE_INT64, ALONE_BOOL, ALONE_INT16, ALONE_INT8};
  assert(!memcmp(numbers, (int[]){0, 1, 2, 1, 2, 3, 4, 6, 7, 9}, sizeof numbers));

  const alone_tensor *in = &alone_inputs[ALONE_INPUT_COUNT - 1], *out = &alone_outputs[ALONE_OUTPUT_COUNT - 1];
  alone_type type = in->type;
  assert(!strcmp(in->name, "x") && !strcmp(in->signature_name, "x") && type == ALONE_INT8);
  assert(out->rank == 2 && out->shape[1] == 4 && out->bytes == 4 && out->scale == 0.5f && out->zero_point == 1);

  int8_t x[ALONE_INPUT_0_BYTES] = {-3, 0, 1, 9}, y[ALONE_OUTPUT_0_BYTES];
  alone *instance = alone_create(2);
  assert(alone_run(instance, (const void *[]){x}, (void *[]){y}) == ALONE_OK);
  assert(!memcmp(y, (int8_t[]){1, 1, 1, 9}, 4) && !*alone_error(instance) && *alone_instruction_set(instance));
  alone_reset(instance);
  alone_destroy(instance);

  struct TfLiteDelegate *delegate = plug_delegate_create(0);
  assert(delegate && plug_delegate_nodes_taken(delegate) == 0);
  plug_delegate_destroy(delegate);
  return 0;
}
