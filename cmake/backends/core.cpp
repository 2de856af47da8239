// Compiles the definitions in the -inl.hpp headers, so that users' files need not.
#define LOCKSTEP_COMPILES_CORE
#define LOCKSTEP_LINKED_CPU
#include "lockstep/lockstep.hpp"
