// expect: list a struct's members in LOCKSTEP_BATCH
#include "lockstep/lockstep.hpp"

struct Net {
  LOCKSTEP_MODULE()
};
struct Batch {
  lockstep::Tensor<float> x;
};

int main() {
  lockstep::DataParallel(Net{}).run([](Net&, const Batch&) {}, Batch{});
}
