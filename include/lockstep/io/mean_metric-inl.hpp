#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "lockstep/backend/default_group.hpp"
#include "lockstep/io/host_values.hpp"
#include "lockstep/io/mean_metric.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/comparison.hpp"
#include "lockstep/ops/predicates.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep {
namespace detail::io {

/// Returns the value in `double` on `device`, outside any graph.
inline Var as_doubles(const Term& value, Device device) {
  if (!value.tensor.defined()) return Var(full_array({}, value.number, DType::float64, device));
  return cast(transfer(Var(value.tensor.array()), device), DType::float64);
}

/// Adds a term to the total's number, or to its tensor if the host would have to wait for the term.
inline void add_to_total(Term& total, const Term& term) {
  if (!is_on_gpu(term)) {
    total.number = total.number.as<double>() + number_of(term);
  } else if (total.tensor.defined()) {
    total.tensor = add(total.tensor, transfer(term.tensor, total.tensor.device()));
  } else {
    total.tensor = term.tensor;
  }
}

inline double read_total(const Term& total) {
  return total.number.as<double>() + (total.tensor.defined() ? number_of(total) : 0);
}

inline void check_weight(const Term& value, const Term& weight) {
  if (!weight.tensor.defined()) {
    if (const auto number = weight.number.as<double>(); !(number >= 0) || std::isinf(number)) {
      fail("MeanMetric::update: the weight is ", number, "; give a finite number from 0 up");
    }
    return;
  }
  const Shape shape = value.tensor.defined() ? value.tensor.shape() : Shape{};
  const Shape& weights = weight.tensor.shape();
  const int missing = (value.tensor.defined() ? value.tensor.dims() : 0) - weight.tensor.dims();
  for (int d = 0; d < weight.tensor.dims(); ++d) {
    if (weights[d] == 1 || (d + missing >= 0 && weights[d] == shape[d + missing])) continue;
    fail<ShapeError>("MeanMetric::update: the weight has shape ", weights, " but the value ", shape,
                     "; give one weight, or one for each element");
  }
}

}  // namespace detail::io

LOCKSTEP_INLINE MeanMetric::MeanMetric() : MeanMetric(MeanMetricOptions{}) {}

LOCKSTEP_INLINE MeanMetric::MeanMetric(const MeanMetricOptions& options)
    : group_(detail::DefaultGroup::chosen(options.group)),
      ignores_nan_(options.nan_strategy == "ignore") {
  if (ignores_nan_ || options.nan_strategy == "disable") return;
  detail::fail("MeanMetric: nan_strategy is '", options.nan_strategy,
               "'; give 'disable' to let a NaN through, or 'ignore' to leave it out");
}

LOCKSTEP_INLINE void MeanMetric::update(const detail::Logged& value, const detail::Logged& weight) {
  namespace io = detail::io;
  detail::refuse_inside_replica("MeanMetric::update", "return the value from run(), and add that");
  io::check_weight(value, weight);
  group_ = detail::DefaultGroup::chosen(group_);
  const detail::Scoped quiet(detail::modes().detect_anomaly, false);
  const Device device = io::is_on_gpu(value)    ? value.tensor.device()
                        : io::is_on_gpu(weight) ? weight.tensor.device()
                                                : Device();
  const detail::Var values = io::as_doubles(value, device);
  if (!weight.tensor.defined() && !ignores_nan_) {  // The host knows the total weight.
    const auto each = weight.number.as<double>();
    if (each == 0) return;
    io::add_to_total(sum_, detail::mul(values.dims() > 0 ? detail::sum(values) : values, each));
    io::add_to_total(weight_, each * static_cast<double>(values.numel()));
    return;
  }
  // The choice also gives each element its own weight.
  const detail::Var given = io::as_doubles(weight, device);
  const detail::Var weights =
      detail::where(detail::isnan(values), ignores_nan_ ? detail::Term(0) : given, given);
  const detail::Var kept = detail::where(detail::eq(weights, 0), 0, values);
  io::add_to_total(sum_, detail::sum(detail::mul(kept, weights)));
  io::add_to_total(weight_, detail::sum(weights));
}

LOCKSTEP_INLINE MeanMetric::Totals MeanMetric::own_totals() const {
  return {detail::io::read_total(sum_), detail::io::read_total(weight_)};
}

LOCKSTEP_INLINE MeanMetric::Totals MeanMetric::group_totals(const char* operation,
                                                            Totals own) const {
  const auto group = impl_of(detail::DefaultGroup::unless(group_));
  if (group == nullptr) return own;
  const detail::Numbers bits{std::bit_cast<std::int64_t>(own.sum),
                             std::bit_cast<std::int64_t>(own.weight)};
  Totals all;
  for (const detail::Numbers& theirs : detail::process_rendezvous(
           group.get(), {detail::RendezvousKind::all_gather_numbers, operation}, group->timeout(),
           bits)) {
    all.sum += std::bit_cast<double>(theirs[0]);
    all.weight += std::bit_cast<double>(theirs[1]);
  }
  return all;
}

LOCKSTEP_INLINE double MeanMetric::compute() const {
  detail::refuse_inside_replica("MeanMetric::compute", "call it outside run()");
  const auto group = impl_of(detail::DefaultGroup::unless(group_));
  const Totals own = detail::reporting_failure(
      group.get(), group != nullptr ? group->timeout() : Seconds(), [&] { return own_totals(); });
  const Totals all = group_totals("MeanMetric::compute", own);
  return all.sum / all.weight;
}

LOCKSTEP_INLINE void MeanMetric::reset() { sum_ = weight_ = detail::Term(0); }

LOCKSTEP_INLINE State MeanMetric::state_dict() const {
  const Totals all = group_totals("MeanMetric::state_dict", own_totals());
  return State().set("sum", all.sum).set("weight", all.weight);
}

// Each process takes an equal part, so that the totals count once, however many processes saved.
LOCKSTEP_INLINE void MeanMetric::load_state_dict(const State& state) {
  const Totals all{state.get<double>("sum"), state.get<double>("weight")};
  const int processes = detail::DefaultGroup::unless(group_).size();
  sum_ = detail::Term(all.sum / processes);
  weight_ = detail::Term(all.weight / processes);
}

}  // namespace lockstep
