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

// Marks a definition in an `-inl.hpp` file whose declaration is in the header of the same name. The
// CMake targets compile these definitions once, and define LOCKSTEP_LINKED_CORE so that a user's
// files read only the declarations. Without that, each header includes its definitions as inline.
#ifdef LOCKSTEP_COMPILES_CORE
#define LOCKSTEP_INLINE
#else
#define LOCKSTEP_INLINE inline
#endif

// Marks a way into the untyped core. The CMake targets compile all of these once, and g++ then
// makes no code for them, or for what only they call, in a user's files. Otherwise it means
// `inline`.
#if defined(LOCKSTEP_COMPILES_CORE)
#define LOCKSTEP_ENTRY __attribute__((used)) inline
#elif defined(LOCKSTEP_LINKED_CORE) && !defined(__clang__) && !defined(__CUDACC__)
#define LOCKSTEP_ENTRY __attribute__((gnu_inline, optimize("O0"))) inline
#else
#define LOCKSTEP_ENTRY inline
#endif

// Keeps the code that words an error out of its callers.
#define LOCKSTEP_COLD __attribute__((cold, noinline))
