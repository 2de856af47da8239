// expect: lists a pointer, which replicas would share; hold the member by value
#include "lockstep/lockstep.hpp"

struct Net {
  std::shared_ptr<lockstep::nn::Linear<float>> head;
  LOCKSTEP_MODULE(head)
};
