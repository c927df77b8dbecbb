/* An exported library is this one file. `model.h`, `code.bin` and `data.bin` are made for the model.
 * It is compiled with SHARED as 1 or 0. */
#include "system.h"

#include "cpu.h"

/* A list of integers in the data: where it starts, its size once inflated, and its length. */
typedef struct { int64_t offset, size, count; } Numbers;

/* How to run a graph with one instruction set, on one thread or on several. */
typedef struct {
  int64_t kept, scratch, temporary; /* the sizes of those slots */
  bool is_shared;                   /* whether threads have anything to do */
  Numbers setup, routines;
} Plan;

typedef Plan Plans[][2];

/* A subgraph that the delegate knows. With no partition, it takes nothing of it. */
typedef struct {
  uint64_t structure, tensors, partitions; /* hashes */
  int tensor_count, node_count, partition_count;
  Numbers recipe;
  const Plan (*plans)[2];
} Graph;

#include "model.h"

/* The code needs a page boundary, since Arm's finds its constants by page. */
#if defined(__APPLE__)
#define SYMBOL(name) "_" #name
#define CONSTANTS ".const"
#elif defined(_WIN32)
#define SYMBOL(name) #name
#define CONSTANTS ".section .rdata,\"dr\""
#else
#define SYMBOL(name) #name
#define CONSTANTS ".section .rodata"
#endif
__asm__(CONSTANTS "\n.p2align 6\n" SYMBOL(library_data) ": .incbin \"data.bin\"\n"
        ".text\n.p2align 12\n" SYMBOL(library_code) ": .incbin \"code.bin\"\n.p2align 4\n");
extern const uint8_t library_code[] __attribute__((visibility("hidden")));
extern const uint8_t library_data[] __attribute__((visibility("hidden")));

#include "inflate.h"
#include "arrays.h"
#include "packing.h"
#include "pool.h"
#include "routine.h"
#include "instance.h"

#if HAS_STANDALONE
#include "standalone.h"
#endif

#if HAS_DELEGATE
#include "litert.h"
#include "xxh64.h"
#include "fingerprint.h"
#include "kernel.h"
#include "delegate.h"
#endif
