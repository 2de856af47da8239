// expect: use accuracy(logits, labels)
#include "lockstep/ops/arithmetic.hpp"

namespace ls = lockstep;

auto share(const ls::Tensor<bool>& matches) { return sum(matches) / matches.size(0); }
