// expect: make it a Parameter to train it, or a Buffer
#include "lockstep/lockstep.hpp"

struct Net {
  lockstep::Tensor<float> mask;
  LOCKSTEP_MODULE(mask)
};
