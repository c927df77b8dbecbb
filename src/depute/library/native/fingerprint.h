/* Tells whether LiteRT's graph is one that the library was made for. `graphs/fingerprint.py`
 * computes the same hashes from the file and writes the recipe that is read here. */

static uint64_t hash_ints(uint64_t hash, const int *values, int count) {
  return xxh64(values, count * sizeof(int), hash);
}

static uint64_t hash_array(uint64_t hash, const IntArray *array) {
  return array ? hash_ints(hash, array->data, array->size) : hash_ints(hash, NULL, 0);
}

/* The operators, and which tensors they read and write. */
static uint64_t hash_structure(Context *context, const IntArray *nodes) {
  uint64_t hash = hash_array(0, nodes);
  for (int i = 0; i < nodes->size; i++) {
    Node *node;
    Registration *registration;
    if (context->get_node(context, nodes->data[i], &node, &registration)) return 0;
    hash = hash_ints(hash, &registration->builtin_code, 1);
    hash = hash_array(hash_array(hash_array(hash, node->inputs), node->outputs), node->intermediates);
    if (registration->builtin_code == CUSTOM && registration->custom_name) {
      hash = xxh64(registration->custom_name, strlen(registration->custom_name), hash);
      hash = xxh64(node->custom_options, node->custom_options ? node->custom_options_size : 0, hash);
    }
  }
  return hash;
}

static uint64_t hash_quantization(uint64_t hash, const Tensor *tensor) {
  if (tensor->quantization.type == BLOCKWISE)
    return hash_ints(hash, tensor->quantization.parameters, sizeof(Blockwise) / sizeof(int));
  if (tensor->quantization.type != AFFINE) return hash;
  const Affine *grid = tensor->quantization.parameters;
  const IntArray *zeros = grid->zero_points;
  int same = 1; /* LiteRT may keep one zero point for all */
  while (same < zeros->size && zeros->data[same] == zeros->data[0]) same++;
  hash = xxh64(grid->scales->data, grid->scales->size * sizeof(float), hash);
  hash = hash_ints(hash, zeros->data, same == zeros->size ? 1 : zeros->size);
  return hash_ints(hash, &grid->axis, grid->scales->size > 1);
}

static uint64_t hash_sparsity(uint64_t hash, const Sparsity *sparsity) {
  hash = hash_array(hash_array(hash, sparsity->traversal_order), sparsity->block_map);
  for (const SparseLevel *level = sparsity->levels; level < sparsity->levels + sparsity->count; level++)
    hash = hash_array(hash_array(hash_ints(hash, &level->size, 1), level->segments), level->indices);
  return hash;
}

/* `size` is that of a constant's bytes, and -1 for any other tensor. */
static uint64_t hash_tensor(uint64_t hash, const Tensor *tensor, int64_t size) {
  hash = hash_ints(hash, (int[]){tensor->type, tensor->is_variable, tensor->quantization.type}, 3);
  hash = hash_quantization(hash, tensor);
  if (size >= 0) hash = hash_array(hash, tensor->dims);
  if (tensor->sparsity) hash = hash_sparsity(hash, tensor->sparsity);
  if (size > 0 && tensor->allocation_type == READ_ONLY && tensor->data && tensor->bytes >= (size_t)size)
    hash = xxh64(tensor->data, size, hash);
  return hash;
}

/* These two are for a graph whose structure fits. They move `*recipe` past what they read. */

static bool has_options(Context *context, const int64_t **recipe) {
  for (int64_t index = 0, left = *(*recipe)++; left--; *recipe += 5) {
    const int64_t *field = *recipe; /* the step to its node, offset, size, and two right values */
    Node *node;
    Registration *registration;
    if (context->get_node(context, index += field[0], &node, &registration) || !node->builtin_data) return false;
    const uint8_t *value = (const uint8_t *)node->builtin_data + field[1];
    if (memcmp(value, field + 3, field[2]) && memcmp(value, field + 4, field[2])) return false;
  }
  return true;
}

static uint64_t hash_tensors(Context *context, const int64_t **recipe) {
  uint64_t hash = 0;
  for (int64_t index = 0, left = *(*recipe)++; left--; *recipe += 2)
    hash = hash_tensor(hash, &context->tensors[index += (*recipe)[0]], (*recipe)[1]);
  return hash;
}
