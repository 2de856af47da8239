#pragma once

#include <cstdint>

#include "lockstep/ops/elementary.hpp"

namespace lockstep {
namespace detail {

Var softmax(const Var& x, std::int64_t dim);
Var log_softmax(const Var& x, std::int64_t dim);

}  // namespace detail

template <class T>
Tensor<T> softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::softmax, x, dim);
}

template <class T>
Tensor<T> log_softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::log_softmax, x, dim);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/softmax-inl.hpp"
#endif
