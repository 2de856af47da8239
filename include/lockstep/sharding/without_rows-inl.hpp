#pragma once

#include <algorithm>
#include <cstddef>

#include "lockstep/core/hash.hpp"
#include "lockstep/sharding/shared.hpp"
#include "lockstep/sharding/without_rows.hpp"

namespace lockstep::detail {

/// The operands of `sharding_without_rows`. The lead is the one whose kind the result takes.
class RowlessOperands {
 public:
  RowlessOperands(const char* operation, Linearity linearity, TensorSpecs operands)
      : operation_(operation), linearity_(linearity), operands_(operands) {
    for (std::size_t i = 1; i < operands.size(); ++i) {
      const Sharding& next = of(operands[i]);
      const bool is_stricter = next.kind == lead().kind && lead().is_inferred && !next.is_inferred;
      if (next.kind > lead().kind || is_stricter || !operands[lead_].defined()) lead_ = i;
    }
  }

  Sharding result() const {
    switch (lead().kind) {
      case Sharding::mixed: return lead();
      case Sharding::partial: return of_partial();
      case Sharding::local: return with_terms({.kind = Sharding::local, .cause = lead().cause});
      case Sharding::sample: return of_samples();
      default: return of_shared();
    }
  }

 private:
  /// A number is like a replicated tensor that is not zero.
  static const Sharding& of(TensorSpec operand) {
    static constexpr Sharding number{.is_captured = true};
    return operand.defined() ? operand.sharding() : number;
  }
  const Sharding& lead() const { return of(operands_[lead_]); }
  bool is_sum() const { return linearity_ == Linearity::sum; }

  template <class Test>
  std::size_t count(const Test& test) const {
    return std::ranges::count_if(operands_, [&](TensorSpec operand) { return test(of(operand)); });
  }
  bool any(bool Sharding::* flag) const {
    return count([flag](const Sharding& s) { return s.*flag; }) > 0;
  }
  bool all(bool Sharding::* flag) const {
    return count([flag](const Sharding& s) { return s.*flag; }) == operands_.size();
  }
  /// Whether the operation is linear in the operands that pass `test`, taken together.
  template <class Test>
  bool is_linear_in(const Test& test) const {
    if (is_sum() || linearity_ == Linearity::none) return is_sum();
    return count(test) == 1 && (linearity_ == Linearity::product || test(of(operands_[0])));
  }

  Sharding of_partial() const {
    const auto is_term = [](const Sharding& s) {
      return s.kind == Sharding::partial || s.kind == Sharding::sample;
    };
    const auto is_counted_again = [](const Sharding& s) {
      return s.kind == Sharding::replicate && !s.is_zero;
    };
    if (!is_linear_in(is_term) || (is_sum() && count(is_counted_again) > 0)) {
      return lead().mixed_by(operation_);
    }
    if (!is_sum()) {
      for (TensorSpec factor : operands_) expect_equal(operation_, of(factor));
    }
    Sharding result = lead();
    result.has_shared_term = any(&Sharding::has_shared_term) || adds_shared_term(true);
    return result;
  }

  /// Terms of different samples add up to a partial sum. Anything else mixes them.
  Sharding of_samples() const {
    Sharding result{.kind = Sharding::sample, .cause = lead().cause};
    for (TensorSpec operand : operands_) {
      const int position = of(operand).position;
      if (result.position == -1) result.position = position;
      if (position < 0 || position == result.position) continue;
      if (result.position >= 0) {
        if (!is_sum()) return lead().mixed_by(operation_, "stack all the samples, and all_gather");
        return with_terms({.kind = Sharding::partial, .is_inferred = true, .cause = operation_});
      }
      result.position = position;
    }
    return with_terms(result);
  }

  Sharding of_shared() const {
    const bool is_whole_total = is_total_plus_whole_batch();
    Sharding result{.kind = is_whole_total ? Sharding::replicate : lead().kind,
                    .is_captured = all(&Sharding::is_captured),
                    .is_expanded = !is_whole_total && stays_expanded(),
                    .is_zero = is_sum() ? all(&Sharding::is_zero)
                                        : is_linear_in([](const Sharding& s) { return s.is_zero; }),
                    .is_whole_batch = any(&Sharding::is_whole_batch),
                    .is_mean_of_local = any(&Sharding::is_mean_of_local),
                    .cause = lead().cause};
    for (TensorSpec operand : operands_) {
      const Sharding& s = of(operand);
      result.hash = hash_combine(result.hash, s.hash);
      if (s.doubt != nullptr) result.doubt = s.doubt;
      if (s.cure != nullptr) result.cure = s.cure;
      if (*result.cause == '\0') result.cause = s.cause;
    }
    if (result.kind == Sharding::replicate) return result;
    result = with_terms(result);
    if (result.is_total && result.is_mean_of_local) {
      result.doubt =
          "adds up means that were each taken over all replicas, which is wrong for a term of one "
          "sample; give such a loss Reduction::sum and call batch_sum after the loop, or mark the "
          "rows of the loss's input with along(d, t)";
    }
    return result;
  }

  /// Whether this adds a replicated value of the whole batch to zeros or to a running sum, which
  /// makes the result replicated. Adding a parameter's value leaves it a constant, since a loop may
  /// add that once for each sample. Unless the zeros are a single number, they must have the other
  /// operand's shape, with no size of 1, which could stand for the rows of a shard with one sample.
  bool is_total_plus_whole_batch() const {
    if (!is_sum() || operands_.size() != 2 || !(lead().is_zero || lead().is_total)) return false;
    const TensorSpec other = operands_[1 - lead_];
    if (of(other).kind != Sharding::replicate || !of(other).is_whole_batch) return false;
    const Shape& shape = operands_[lead_].shape();
    if (shape.empty() || shape == Shape(1)) return true;
    return shape == other.shape() && std::ranges::count(shape, 1) == 0;
  }

  /// An operand of the same shape that was not expanded shows that the sizes are fixed.
  bool stays_expanded() const {
    return std::ranges::any_of(operands_, [&](TensorSpec expanded) {
      if (!of(expanded).is_expanded) return false;
      return local_batch_size() == 1 || std::ranges::none_of(operands_, [&](TensorSpec other) {
               return other.defined() && !of(other).is_expanded &&
                      other.shape() == expanded.shape();
             });
    });
  }

  /// Whether this is a sum that adds a shared, nonzero operand to a lead of another kind. A later
  /// sum over the replicas would count that operand once for each. Unless `is_total` says that the
  /// lead is already a running or partial sum, only a tensor of the lead's shape counts, since it
  /// may be the first value of a running sum.
  bool adds_shared_term(bool is_total) const {
    return is_sum() && std::ranges::any_of(operands_, [&](TensorSpec operand) {
             const Sharding& s = of(operand);
             if (!s.is_shared() || s.is_zero || s.kind == lead().kind) return false;
             return is_total || (!lead().is_shared() && operand.defined() &&
                                 operand.shape() == operands_[lead_].shape());
           });
  }

  /// Sets what a later sum over the replicas must know of the result's terms.
  Sharding with_terms(Sharding result) const {
    const auto is_term = [](const Sharding& s) {
      return !s.is_shared() || s.is_total || s.has_shared_term;
    };
    if (!is_linear_in(is_term)) return result;
    const bool was_total = any(&Sharding::is_total);
    result.is_total = was_total || (is_sum() && any(&Sharding::is_zero));
    result.has_shared_term = any(&Sharding::has_shared_term) || adds_shared_term(was_total);
    return result;
  }

  const char* operation_;
  Linearity linearity_;
  TensorSpecs operands_;
  std::size_t lead_ = 0;
};

LOCKSTEP_INLINE Sharding sharding_without_rows(const char* operation, Linearity linearity,
                                               TensorSpecs operands) {
  return RowlessOperands(operation, linearity, operands).result();
}

}  // namespace lockstep::detail
