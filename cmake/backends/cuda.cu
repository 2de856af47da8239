#include "lockstep/backend/cuda/linked.hpp"
