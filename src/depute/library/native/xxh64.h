/* The hash XXH64, from its specification. */

static const uint64_t PRIME1 = 0x9E3779B185EBCA87, PRIME2 = 0xC2B2AE3D27D4EB4F,
                      PRIME3 = 0x165667B19E3779F9, PRIME4 = 0x85EBCA77C2B2AE63,
                      PRIME5 = 0x27D4EB2F165667C5;

typedef uint64_t __attribute__((aligned(1), may_alias)) AnyUint64;

static inline uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static inline uint64_t absorbed(uint64_t sum, uint64_t word) { return rotated(sum + word * PRIME2, 31) * PRIME1; }

static uint64_t xxh64(const void *content, size_t size, uint64_t seed) {
  const uint8_t *at = content;
  uint64_t hash = seed + PRIME5;
  size_t left = size;
  if (left >= 32) {
    uint64_t sums[] = {seed + PRIME1 + PRIME2, seed + PRIME2, seed, seed - PRIME1};
    for (; left >= 32; at += 32, left -= 32)
      for (int i = 0; i < 4; i++) sums[i] = absorbed(sums[i], ((const AnyUint64 *)at)[i]);
    hash = rotated(sums[0], 1) + rotated(sums[1], 7) + rotated(sums[2], 12) + rotated(sums[3], 18);
    for (int i = 0; i < 4; i++) hash = (hash ^ absorbed(0, sums[i])) * PRIME1 + PRIME4;
  }
  hash += size;
  for (; left >= 8; at += 8, left -= 8)
    hash = rotated(hash ^ absorbed(0, *(const AnyUint64 *)at), 27) * PRIME1 + PRIME4;
  for (; left >= 4; at += 4, left -= 4)
    hash = rotated(hash ^ (uint32_t)*(const AnyInt32 *)at * PRIME1, 23) * PRIME2 + PRIME3;
  for (; left; at++, left--) hash = rotated(hash ^ *at * PRIME5, 11) * PRIME1;
  hash = (hash ^ hash >> 33) * PRIME2;
  hash = (hash ^ hash >> 29) * PRIME3;
  return hash ^ hash >> 32;
}
