#pragma once

/// The library's version, as a string literal.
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

// Marks a definition in an `-inl.hpp` file whose declaration is in the header of the same name. The
// CMake targets compile these definitions once, and define LOCKSTEP_LINKED_CORE so that a user's
// files read only the declarations. Without that, each header includes its definitions as inline.
#ifdef LOCKSTEP_COMPILES_CORE
#define LOCKSTEP_INLINE
#else
#define LOCKSTEP_INLINE inline
#endif

// Keeps the code that builds an error message out of its callers.
#define LOCKSTEP_COLD __attribute__((cold, noinline))
