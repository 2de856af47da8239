#include <sched.h>  // It declares the C library's `clone`.

#include "support/values.hpp"

// These modules lie outside the library's namespace, as a user's do.
namespace clone_lookup_test {

struct Base {
  lockstep::Parameter<double> w = lockstep::test::reals({1});
  LOCKSTEP_MODULE(w)
};

struct Heir : Base {};

template <class T>
struct Wider : Base {
  lockstep::Parameter<T> v = lockstep::ones<T>({1});
  LOCKSTEP_MODULE(w, v)
};

namespace own {

struct Net {
  int copies = 0;
  LOCKSTEP_MODULE()
};

template <class M>
M clone(M module) {
  ++module.copies;
  return module;
}

}  // namespace own

TEST_CASE_TEMPLATE("clone needs no namespace before it", M, Base, Heir, Wider<float>) {
  const M model{};
  const M found = clone(model);
  using namespace lockstep;
  const M either = clone(model);
  model.w.detach().fill_(2);
  CHECK(found.w.item() == 1);
  CHECK(either.w.item() == 1);
}

TEST_CASE("a program's own clone is still the one that is called") {
  CHECK(clone(own::Net{}).copies == 1);
}

}  // namespace clone_lookup_test
