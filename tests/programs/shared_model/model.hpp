#pragma once

#include "lockstep/lockstep.hpp"

/// Its methods are in a shared library that is built with hidden visibility.
struct SharedModel {
  lockstep::Parameter<double> w = lockstep::ones<double>({1});
  lockstep::nn::BatchNorm1d<double> norm{1};
  LOCKSTEP_MODULE(w, norm)

  LOCKSTEP_VISIBLE lockstep::Tensor<double> forward(const lockstep::Tensor<double>& x) const;
  LOCKSTEP_VISIBLE lockstep::Tensor<double> normalise(const lockstep::Tensor<double>& x);
};
