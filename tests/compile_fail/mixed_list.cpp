// expect: convert one with cast<T>(x)
#include "lockstep/ops/joining.hpp"

namespace ls = lockstep;

auto both(const ls::Tensor<float>& a, const ls::Tensor<double>& b) { return ls::cat({a, b}); }
