#pragma once

#include <string_view>

#include "lockstep/ops/operands.hpp"

// Dropout of whole channels or whole samples. As in `dropout`, what is kept is scaled by
// `1 / (1 - p)`, and the choice is the same on any number of devices.
namespace lockstep {
namespace detail {

Var channel_dropout(const Var& x, int spatial, double p, bool training);
Var stochastic_depth(const Var& x, double p, std::string_view mode, bool training);

}  // namespace detail

/// Zeroes each channel of each sample of [N, C, L] or [C, L] with probability `p`. What is kept is
/// scaled by `1 / (1 - p)`. Without `training`, nothing changes. Sharding rule: draw by position.
template <class... T>
Tensor<T...> dropout1d(const Tensor<T...>& x, double p = 0.5, bool training = true) {
  return detail::on_reals(&detail::channel_dropout, x, 1, p, training);
}

/// Zeroes each channel of each sample of [N, C, H, W] with probability `p`. As in PyTorch, an input
/// with another number of dimensions is taken as [N, C, ...] too. It scales as `dropout1d` does.
/// Sharding rule: draw by position.
template <class... T>
Tensor<T...> dropout2d(const Tensor<T...>& x, double p = 0.5, bool training = true) {
  return detail::on_reals(&detail::channel_dropout, x, 2, p, training);
}

/// Zeroes each channel of each sample of [N, C, D, H, W] or [C, D, H, W] with probability `p`. It
/// scales as `dropout1d` does. Sharding rule: draw by position.
template <class... T>
Tensor<T...> dropout3d(const Tensor<T...>& x, double p = 0.5, bool training = true) {
  return detail::on_reals(&detail::channel_dropout, x, 3, p, training);
}

/// With probability `p`, zeroes each sample of [N, ...] if `mode` is "row", or all of them at once
/// if it is "batch". This is torchvision's function, and "row" is also known as drop path. What is
/// kept is scaled by `1 / (1 - p)`. The choice is the same on any number of devices.
template <class... T>
Tensor<T...> stochastic_depth(const Tensor<T...>& x, double p, std::string_view mode = "row",
                              bool training = true) {
  return detail::on_reals(&detail::stochastic_depth, x, p, mode, training);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/channel_dropout-inl.hpp"
#endif
