#include "pytorch/request.hpp"

namespace peer::recomputation {

/// The twin of `blocks` in test_recompute.py.
template <class T>
Tensor<T> nested_blocks(Typed<T>& a) {
  const auto block = [weight = a.x(1)](const Tensor<T>& x) {
    return x + linear(gelu(linear(layer_norm(x, {x.size(1)}), weight)), transpose(weight, 0, 1));
  };
  const auto two = [block](const Tensor<T>& x) { return recompute(block, recompute(block, x)); };
  return recompute(two, a.x(0));
}

template <class T>
void add_recomputation(Handlers<T>& handlers) {
  if constexpr (std::is_same_v<T, double>) OPERATION(recompute, nested_blocks(a));
}

ADD_HANDLERS(add_recomputation)

}  // namespace peer::recomputation
