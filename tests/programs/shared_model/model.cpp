#include "model.hpp"

lockstep::Tensor<double> SharedModel::forward(const lockstep::Tensor<double>& x) const {
  return w * x;
}

lockstep::Tensor<double> SharedModel::normalise(const lockstep::Tensor<double>& x) {
  return norm(x);
}
