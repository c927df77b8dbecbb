/* Undoes DEFLATE (RFC 1951). It reads only the library's own data, and so checks nothing. */

/* For each run of `bits` bits that may come next: the symbol times 16, plus its code's length. */
typedef struct { int bits; uint16_t entries[1 << 15]; } Huffman;

typedef struct { Huffman symbols, distances; } Inflater;
typedef struct { const uint8_t *next; uint64_t held; int count; } Bits;

/* It reads up to 8 bytes ahead. The data is padded for that. */
static inline uint32_t peek_bits(Bits *z, int count) {
  if (z->count < count) {
    uint32_t word;
    __builtin_memcpy(&word, z->next, 4);
    z->held |= (uint64_t)word << z->count;
    z->next += 4, z->count += 32;
  }
  return z->held & ((1u << count) - 1);
}

static inline uint32_t take_bits(Bits *z, int count) {
  uint32_t bits = peek_bits(z, count);
  z->held >>= count, z->count -= count;
  return bits;
}

static inline int take_symbol(Bits *z, const Huffman *code) {
  int entry = code->entries[peek_bits(z, code->bits)];
  z->held >>= entry & 15, z->count -= entry & 15;
  return entry >> 4;
}

static void build_code(Huffman *code, const uint8_t *lengths, int count) {
  uint32_t next[17] = {0};
  code->bits = 1;
  for (int symbol = 0; symbol < count; symbol++) {
    if (lengths[symbol]) next[lengths[symbol] + 1] += 2;
    if (lengths[symbol] > code->bits) code->bits = lengths[symbol];
  }
  for (int length = 2; length < 16; length++) next[length] += 2 * next[length - 1];
  for (int symbol = 0; symbol < count; symbol++) {
    int length = lengths[symbol];
    if (!length) continue;
    uint32_t word = next[length]++, reversed = 0;
    for (int bit = 0; bit < length; bit++) reversed = reversed << 1 | (word >> bit & 1);
    for (; reversed < 1u << code->bits; reversed += 1u << length)
      code->entries[reversed] = symbol << 4 | length;
  }
}

/* Returns what follows them. As a value, that can stay in registers. */
static Bits read_codes(Inflater *codes, Bits bits, bool are_fixed) {
  Bits *z = &bits;
  static const uint8_t order[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  uint8_t lengths[320] = {0};
  int symbols = 288, distances = 32;
  if (are_fixed) {
    for (int i = 0; i < 320; i++) lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
  } else {
    symbols = 257 + take_bits(z, 5);
    distances = 1 + take_bits(z, 5);
    for (int i = 0, given = 4 + take_bits(z, 4); i < given; i++) lengths[order[i]] = take_bits(z, 3);
    build_code(&codes->symbols, lengths, COUNT(order));
    for (int i = 0; i < symbols + distances;) {
      int symbol = take_symbol(z, &codes->symbols), times = 1;
      int length = symbol < 16 ? symbol : symbol == 16 ? lengths[i - 1] : 0;
      if (symbol >= 16) times = symbol == 18 ? 11 + take_bits(z, 7) : 3 + take_bits(z, symbol - 14);
      while (times--) lengths[i++] = length;
    }
  }
  build_code(&codes->symbols, lengths, symbols);
  build_code(&codes->distances, lengths + symbols, distances);
  return bits;
}

/* Lengths and distances come in groups of symbols, each of which covers twice the range. */
static inline int take_extent(Bits *z, int symbol, int group) {
  int extra = symbol / group - 1;
  return extra < 1 ? symbol : ((group + symbol % group) << extra) + (int)take_bits(z, extra);
}

static void inflate_into(uint8_t *out, const uint8_t *in, Inflater *codes) {
  Bits bits = {in, 0, 0}, *z = &bits;
  for (bool is_last = false; !is_last;) {
    is_last = take_bits(z, 1);
    int kind = take_bits(z, 2);
    if (kind == 0) { /* stored as it is, after its size and the size's complement */
      const uint8_t *block = z->next - z->count / 8;
      size_t size = block[0] | block[1] << 8;
      memcpy(out, block + 4, size);
      out += size, z->next = block + 4 + size, z->held = 0, z->count = 0;
      continue;
    }
    bits = read_codes(codes, bits, kind == 1);
    for (int symbol; (symbol = take_symbol(z, &codes->symbols)) != 256;) {
      if (symbol < 256) {
        *out++ = symbol;
        continue;
      }
      int length = symbol == 285 ? 258 : 3 + take_extent(z, symbol - 257, 4);
      int distance = 1 + take_extent(z, take_symbol(z, &codes->distances), 2);
      if (distance == 1) memset(out, out[-1], length);
      else if (distance >= length) memcpy(out, out - distance, length);
      else for (int i = 0; i < length; i++) out[i] = out[i - distance];
      out += length;
    }
  }
}
