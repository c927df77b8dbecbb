/* Creates an instance while each allocation and each thread in turn is refused, and then counts the
 * allocations of its runs. It is linked with --wrap for calloc, malloc and pthread_create. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct net net;
net *net_create(int);
int net_run(net *, const void *const *, void *const *);
void net_reset(net *), net_destroy(net *);

static int requests, refused = -1;

void *__real_calloc(size_t, size_t);
void *__wrap_calloc(size_t count, size_t size) {
  return requests++ == refused ? NULL : __real_calloc(count, size);
}

/* It is filled, so that nothing can rely on zeros. */
void *__real_malloc(size_t);
void *__wrap_malloc(size_t size) { return requests++ == refused ? NULL : memset(__real_malloc(size), 0xFF, size); }

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*work)(void *), void *with) {
  return requests++ == refused ? 1 : __real_pthread_create(thread, how, work, with);
}

int main(int argc, char **argv) {
  size_t in = atol(argv[argc - 2]), out = atol(argv[argc - 1]);
  char *input = malloc(in), *first = malloc(out), *output = malloc(out);
  memset(input, 0x3C, in);
  requests = 0;
  net *instance = net_create(3);
  int needed = requests, survived = 0;
  assert(!net_run(instance, (const void *[]){input}, (void *[]){first}));
  net_reset(instance);
  printf("%d allocations in a run\n", requests - needed);
  net_destroy(instance);
  for (refused = 0; refused < needed; refused++) {
    requests = 0;
    if (!(instance = net_create(3))) continue;
    assert(!net_run(instance, (const void *[]){input}, (void *[]){output}) && !memcmp(first, output, out));
    net_destroy(instance);
    survived++;
  }
  printf("it does without %d of %s\n", survived, needed > 10 ? "many" : "few");
  free(input), free(first), free(output);
}
