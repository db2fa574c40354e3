#include <stdint.h>

#include "_cgo_export.h"

typedef void (*gomp_parallel)(void (*)(void *), void *, unsigned, unsigned);

static void work(void *job) { rh_work((uintptr_t)job); }

void rh_launch(void *parallel, uintptr_t job, unsigned threads) {
  ((gomp_parallel)parallel)(work, (void *)job, threads, 0);
}
