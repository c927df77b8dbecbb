/* @mark. What the Swift classes call. The library has the functions of those that were exported.
 * This does not name TfLiteDelegate, which LiteRT's own module defines. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

struct @{name}_opaque_delegate;
struct @{name}_opaque_delegate *@{name}_delegate_create(int num_threads);
int @{name}_delegate_nodes_taken(struct @{name}_opaque_delegate *delegate);
void @{name}_delegate_destroy(struct @{name}_opaque_delegate *delegate);

struct @{name}_opaque_model;
struct @{name}_opaque_model *@{name}_create(int num_threads);
int @{name}_run(struct @{name}_opaque_model *model, const void *const *inputs, void *const *outputs);
const char *@{name}_error(const struct @{name}_opaque_model *model);
const char *@{name}_instruction_set(const struct @{name}_opaque_model *model);
void @{name}_reset(struct @{name}_opaque_model *model);
void @{name}_destroy(struct @{name}_opaque_model *model);

#ifdef __cplusplus
}
#endif
