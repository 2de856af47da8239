#pragma once

#include <initializer_list>
#include <vector>

#include "lockstep/ops/assignment.hpp"
#include "lockstep/tensor/tensor_index.hpp"

// The members of `Tensor` that read and write at a list of indices. basic_indexing.hpp and
// advanced_indexing.hpp find the elements.
namespace lockstep {
namespace detail {

Var read_subscript(const Var& x, Indices indices);
void write_subscript(const char* operation, const Var& x, Indices indices, const Term& value,
                     bool accumulates);
/// Whether `=` on the temporary `x` writes to its elements. Throws if that write would be lost.
bool is_assigned_in_place(const Var& x);

}  // namespace detail

template <class T>
Tensor<T> Tensor<T>::index(std::initializer_list<indexing::TensorIndex> indices) const {
  return detail::typed<T>(detail::read_subscript(var_, {indices.begin(), indices.size()}));
}

template <class T>
Tensor<T> Tensor<T>::index(const std::vector<indexing::TensorIndex>& indices) const {
  return detail::typed<T>(detail::read_subscript(var_, indices));
}

template <class T>
Tensor<T> Tensor<T>::operator[](const indexing::TensorIndex& position) const& {
  return detail::typed<T>(detail::read_subscript(var_, {&position, 1}));
}

// A write to `x[mask][0]` would be lost as one to `x[mask]` would.
template <class T>
Tensor<T> Tensor<T>::operator[](const indexing::TensorIndex& position) && {
  const bool is_copy = detail::is_temporary_lookup(var_);
  Tensor part = (*this)[position];
  if (is_copy) part.var_->origin = detail::Origin::lookup;
  return part;
}

template <class T>
template <class Value>
Tensor<T> Tensor<T>::index_put_(std::initializer_list<indexing::TensorIndex> indices,
                                const Value& value, bool accumulate) const {
  detail::write_subscript("index_put_", var_, {indices.begin(), indices.size()},
                          detail::written_term<T>("index_put_", value), accumulate);
  return *this;
}

template <class T>
template <class Value>
Tensor<T> Tensor<T>::index_put_(const std::vector<indexing::TensorIndex>& indices,
                                const Value& value, bool accumulate) const {
  detail::write_subscript("index_put_", var_, indices, detail::written_term<T>("index_put_", value),
                          accumulate);
  return *this;
}

template <class T>
// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): both branches allow for it.
Tensor<T>& Tensor<T>::operator=(const Tensor& value) && {
  if (!detail::is_assigned_in_place(var_)) return *this = value;
  detail::write_subscript("assignment", var_, {}, detail::written_term<T>("assignment", value),
                          false);
  return *this;
}

template <class T>
template <Number Value>
Tensor<T>& Tensor<T>::operator=(Value value) && {
  detail::refuse_temporary_lookup(var_);
  detail::assign_in_place("assignment", var_, detail::written_term<T>("assignment", value));
  return *this;
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/subscript-inl.hpp"
#endif
