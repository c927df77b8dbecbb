/* The delegate for LiteRT. Given another model than it was exported from, it takes no node, and says
 * so in the log. */

struct TfLiteDelegate;

/* With 0 for `num_threads` it follows the interpreter. Returns NULL if there is not enough memory. */
struct TfLiteDelegate *@{name}_delegate_create(int num_threads);

/* How many nodes it has taken so far, in all. 0 means that it has declined. */
int @{name}_delegate_nodes_taken(struct TfLiteDelegate *delegate);

/* Call it after the interpreter is gone. NULL is allowed. */
void @{name}_delegate_destroy(struct TfLiteDelegate *delegate);
