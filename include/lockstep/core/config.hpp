#pragma once

#define LOCKSTEP_VERSION "0.1.0"

// Marks arithmetic that both back ends share.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

// Marks exceptions and accessors of process-wide or thread-local state, so that shared libraries
// built with hidden visibility still see one copy.
#define LOCKSTEP_VISIBLE __attribute__((visibility("default")))

// Keeps the code that words an error out of its callers.
#define LOCKSTEP_COLD __attribute__((cold, noinline))
