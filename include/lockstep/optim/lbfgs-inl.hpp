#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/optim/flat_parameters.hpp"
#include "lockstep/optim/lbfgs.hpp"
#include "lockstep/optim/line_search.hpp"

namespace lockstep::detail {

/// Only names the state: the last gradient and move, and then the history, newest first.
class LbfgsMethod final : public UpdateMethod {
 public:
  explicit LbfgsMethod(std::int64_t history_size) : UpdateMethod(names(history_size)) {}

  bool is_elementwise() const override { return false; }
  std::size_t state_count(const Settings& /*settings*/) const override { return 0; }
  void update(const Settings& /*settings*/, std::span<const ParameterShard> /*shards*/,
              const Array& /*skip_flag*/) const override {
    fail("LBFGS: step() has no closure; call step(closure) on the LBFGS itself");
  }

 private:
  static std::vector<std::string> names(std::int64_t history_size) {
    std::vector<std::string> all{"prev_flat_grad", "prev_step"};
    for (std::int64_t i = 0; i < history_size; ++i) {
      all.push_back(concat("old_dirs.", i));
      all.push_back(concat("old_stps.", i));
    }
    return all;
  }
};

/// One call of `LBFGS::step`. Every process computes the same numbers, and so takes the same
/// decisions. The optimizer's state changes only when the step ends.
class LbfgsStep {
 public:
  LbfgsStep(OptimizerCore& core, const std::function<Term()>& closure)
      : closure_(closure),
        settings_(core.groups.front().settings),
        history_size_(core.method->state_names().size() / 2 - 1),
        processes_(group_across_processes(core)),
        flat_(core) {}

  void run() {
    const Array before = processes_.reporting_failure([&] { return flat_.weights(); });
    try {
      if (!iterate()) return;
    } catch (...) {
      try {
        flat_.set_weights(before);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error says more.
      }
      throw;
    }
    flat_.set_state(0, last_gradient_);
    flat_.set_state(1, last_move_);
    for (std::size_t i = 0; i < history_.size(); ++i) {
      flat_.set_state(2 * i + 2, history_[i].gradient_change);
      flat_.set_state(2 * i + 3, history_[i].move);
    }
    for (const ParamState& member : flat_.members()) {
      const Array& steps = member.shards.front().steps;
      map_into<math::Add>(steps, steps, Scalar(1));
      before_read(member.parameter.array());
    }
  }

 private:
  struct Curvature {
    Array gradient_change;
    Array move;
    double product;  ///< The dot product of the two.
  };

  /// Returns false if the gradient is small from the start, and nothing has changed.
  bool iterate() {
    const double least_change = settings_.number("tolerance_change");
    const auto is_minimum = [&](const LinePoint& point) {
      return flat_.magnitude(Reduce::max, point.gradient) <= settings_.number("tolerance_grad");
    };
    LinePoint now = evaluate();
    if (is_minimum(now)) return false;
    recall();
    for (auto left = static_cast<std::int64_t>(settings_.number("max_iter")); left-- > 0;) {
      double length = settings_.lr;
      if (last_gradient_.defined()) {
        remember(now.gradient);
      } else {
        length *= std::min(1.0, 1 / flat_.magnitude(Reduce::sum, now.gradient));
      }
      const Array direction = descent_direction(now.gradient);
      const LinePoint start{0, now.loss, flat_.dot(now.gradient, direction), now.gradient};
      last_gradient_ = now.gradient;
      last_move_ = flat_.scaled(direction, length);
      if (start.slope > -least_change) break;

      const Array origin = flat_.weights();
      const auto go = [&](double distance) {
        const Array weights = cloned(origin);
        flat_.add_scaled(weights, distance, direction);
        flat_.set_weights(weights);
      };
      const auto try_length = [&](double distance) {
        go(distance);
        LinePoint point = evaluate();
        point.length = distance;
        point.slope = flat_.dot(point.gradient, direction);
        return point;
      };
      if (settings_.flag("strong_wolfe")) {
        now = strong_wolfe_search(try_length, start, length,
                                  flat_.magnitude(Reduce::max, direction), evaluations_left());
        go(now.length);
        last_move_ = flat_.scaled(direction, now.length);
      } else {
        go(length);
        if (left > 0) now = evaluate();
      }
      if (left == 0 || evaluations_left() <= 0 || is_minimum(now) ||
          flat_.magnitude(Reduce::max, last_move_) <= least_change ||
          std::abs(now.loss - start.loss) < least_change) {
        break;
      }
    }
    return true;
  }

  std::int64_t evaluations_left() const {
    return static_cast<std::int64_t>(settings_.number("max_eval")) - evaluations_;
  }

  LinePoint evaluate() {
    const Scoped records(modes().record_graph, true);
    const Term loss = closure_();
    ++evaluations_;
    LinePoint point = processes_.reporting_failure([&] { return read_results(loss); });
    if (processes_.spans_processes()) {
      const std::string text =
          concat("a loss of ", all_digits(point.loss), " in LBFGS (", describe_settings(settings_),
                 ", history_size ", history_size_, ")");
      processes_.process_rendezvous({RendezvousKind::optimizer_step, text});
    }
    return point;
  }

  LinePoint read_results(const Term& loss) {
    if (loss.tensor.defined() && loss.tensor.numel() != 1) {
      fail<ShapeError>("LBFGS: the closure returned a loss of shape ", loss.tensor.shape(),
                       "; reduce it to one number");
    }
    const std::vector<Array>* checked = nullptr;
    for (const ParamState& member : flat_.members()) {
      refuse_spoiled("LBFGS", member.parameter);
      AccumulateGrad* leaf = member.parameter.leaf();
      const std::vector<Array>* flags =
          leaf != nullptr ? leaf->sink().health().skip_flag.get() : nullptr;
      if (flags == nullptr || std::exchange(checked, flags) == flags) continue;
      // The wait throws what the kernels of this process have found.
      for (const Array& flag : *flags) flag.queue().synchronize();
      if (first_value(flags->front()) == 0) continue;
      fail("LBFGS: a device found a fault, such as a label out of range, while it computed these ",
           "gradients; mend that, and have the closure call zero_grad()");
    }
    const double value =
        loss.tensor.defined() ? first_value(loss.tensor.array()) : loss.number.as<double>();
    return LinePoint{0, value, 0, flat_.gradient()};
  }

  void recall() {
    last_move_ = flat_.state(1);
    if (last_move_.defined()) last_gradient_ = flat_.state(0);
    for (std::size_t i = 0; i < history_size_; ++i) {
      const Array change = flat_.state(2 * i + 2);
      const Array move = flat_.state(2 * i + 3);
      if (!change.defined() || !move.defined()) break;
      history_.push_back({change, move, flat_.dot(change, move)});
    }
  }

  /// Adds the last move to the history, if the loss curved upwards along it.
  void remember(const Array& gradient) {
    const Array change = empty_array_like(gradient, gradient.dtype);
    map_into<math::Sub>(change, gradient, last_gradient_);
    const double product = flat_.dot(change, last_move_);
    if (!(product > 1e-10)) return;
    if (history_.size() == history_size_) history_.pop_back();
    history_.insert(history_.begin(), Curvature{change, last_move_, product});
  }

  /// Multiplies the negative gradient by the inverse Hessian's estimate: the two-loop recursion.
  Array descent_direction(const Array& gradient) const {
    Array direction = flat_.scaled(gradient, -1);
    if (history_.empty()) return direction;
    std::vector<double> shares;
    for (const auto& [change, move, product] : history_) {
      shares.push_back(flat_.dot(move, direction) / product);
      flat_.add_scaled(direction, -shares.back(), change);
    }
    const Array& newest = history_.front().gradient_change;
    direction = flat_.scaled(direction, history_.front().product / flat_.dot(newest, newest));
    for (std::size_t i = history_.size(); i-- > 0;) {
      const auto& [change, move, product] = history_[i];
      flat_.add_scaled(direction, shares[i] - flat_.dot(change, direction) / product, move);
    }
    return direction;
  }

  const std::function<Term()>& closure_;
  const Settings settings_;
  const std::size_t history_size_;
  const ReplicaGroup processes_;
  FlatParameters flat_;
  std::int64_t evaluations_ = 0;
  Array last_gradient_;  ///< Undefined before the optimizer's first iteration.
  Array last_move_;
  std::vector<Curvature> history_;  ///< The newest comes first.
};

}  // namespace lockstep::detail

namespace lockstep::optim {

LOCKSTEP_INLINE LBFGS::LBFGS(const ParameterList& parameters, const LBFGSOptions& options)
    : Optimizer("LBFGS", std::make_shared<detail::LbfgsMethod>(options.history_size), false) {
  const std::int64_t max_eval = options.max_eval.value_or(options.max_iter + options.max_iter / 4);
  if (options.max_iter < 1 || max_eval < 1 || options.history_size < 1) {
    detail::fail("LBFGS: max_iter is ", options.max_iter, ", max_eval ", max_eval,
                 " and history_size ", options.history_size, "; all must be 1 or more");
  }
  if (!options.line_search_fn.empty() && options.line_search_fn != "strong_wolfe") {
    detail::fail("LBFGS: line_search_fn is '", options.line_search_fn,
                 "'; give 'strong_wolfe', or leave it out");
  }
  detail::check_setting("LBFGS", "lr", options.lr);
  const detail::Settings group{options.lr,
                               {{"max_iter", static_cast<double>(options.max_iter)},
                                {"max_eval", static_cast<double>(max_eval)},
                                {"tolerance_grad", options.tolerance_grad},
                                {"tolerance_change", options.tolerance_change},
                                {"strong_wolfe", !options.line_search_fn.empty()}}};
  detail::core_of(*this)->partition = detail::first_copy_only;
  detail::core_of(*this)->add_group(parameters, group);
}

LOCKSTEP_INLINE void LBFGS::minimize(const std::function<detail::Term()>& closure) {
  detail::refuse_inside_replica("step", "call it outside run(), and call run() in its closure");
  detail::LbfgsStep(*detail::core_of(*this), closure).run();
}

}  // namespace lockstep::optim
