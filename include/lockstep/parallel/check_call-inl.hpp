#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "lockstep/parallel/check_advice.hpp"
#include "lockstep/parallel/check_call.hpp"
#include "lockstep/parallel/check_trial.hpp"

namespace lockstep::detail {

/// Returns the replicas' numbers of rows in each split that is tried: halves, an uneven split, and
/// single rows. Each replica holds a copy of the module, so only a small batch is split into single
/// rows throughout. A call with no batch runs whole on every replica.
inline std::vector<std::vector<double>> splits_to_try(std::int64_t rows) {
  constexpr std::int64_t most_replicas = 8;
  if (rows == 0) return {{1, 1}, {1, 1, 1}};
  if (rows == 1) return {};
  const auto all = static_cast<double>(rows);
  const double half = std::floor(all / 2);
  const double sixth = std::floor(all / 6);
  std::vector<std::vector<double>> splits{{all - half, half}};
  if (rows == 2) return splits;
  splits.push_back(sixth > 0 ? std::vector{sixth, half, all - half - sixth}
                             : std::vector{1.0, all - 1});
  splits.push_back(rows <= most_replicas ? std::vector(static_cast<std::size_t>(rows), 1.0)
                                         : std::vector{1.0, all - 2, 1.0});
  return splits;
}

struct CheckVerdict {
  enum Kind : std::uint8_t { agrees, differs, cannot_tell };

  Kind kind = agrees;
  std::string message{};
  std::int64_t rows = -1;
};

/// Compares the splits of one call with one device.
class ParallelCheck {
 public:
  ParallelCheck(const CheckedCall& call, const TrialSettings& settings)
      : call_(call), settings_(settings), expected_(run({})), noise_(expected_.values.size()) {
    for (const TrialValue& value : expected_.values) {
      if (value.kind != TrialValue::gradient) continue;
      greatest_gradient_ = std::max(greatest_gradient_, greatest_of(value.values()));
    }
  }

  CheckVerdict verdict() {
    if (!expected_.error.empty()) {
      return {CheckVerdict::cannot_tell,
              concat("the call fails on one device: ", expected_.error, vector_advice())};
    }
    for (const std::vector<double>& shares : splits_to_try(expected_.rows)) {
      CheckVerdict verdict = try_split(shares);
      if (verdict.kind == CheckVerdict::agrees) continue;
      if (!expected_.uses_earlier_rows) return verdict;
      return {CheckVerdict::cannot_tell,
              "the function uses rows that an earlier call left in a plain member or a capture, "
              "and those cannot be split anew; pass them as an argument, and return the new ones"};
    }
    return CheckVerdict{.rows = expected_.rows};
  }

 private:
  static constexpr int most_noise_runs = 6;

  /// One of one device's values, and the same value in another run, which may lack it.
  struct Match {
    const TrialValue* found = nullptr;
    Distance distance{};
  };

  TrialOutcome run(const TrialPlan& plan) const { return TrialRun::of(call_, settings_, plan); }

  double rounding_of(const TrialValue& value) const {
    return plain_rounding(value.array.defined() ? value.array.dtype : value.numbers.dtype,
                          expected_.rows);
  }

  /// Returns a match for each of one device's values. A gradient that is zero in exact arithmetic,
  /// as that of a bias before a batch norm, holds only the rounding of the others. `has_slack`
  /// allows for that.
  std::vector<Match> match(const TrialOutcome& outcome, bool has_slack) const {
    std::map<std::string_view, const TrialValue*> by_name;
    for (const TrialValue& value : outcome.values) by_name[value.name] = &value;
    std::vector<Match> matches;
    for (const TrialValue& value : expected_.values) {
      Match& next = matches.emplace_back(Match{by_name[value.name]});
      if (next.found == nullptr || next.found->text != value.text) {
        next.distance = Distance::infinite();
      } else if (value.kind != TrialValue::unwritten_parameter || next.found->kind != value.kind) {
        const bool is_slack = has_slack && value.kind == TrialValue::gradient;
        next.distance =
            distance_between(value.values(), next.found->values(),
                             is_slack ? rounding_of(value) / 4 * greatest_gradient_ : 0);
      }
    }
    return matches;
  }

  std::optional<std::size_t> first_excess(const std::vector<Match>& matches) const {
    for (std::size_t i = 0; i < matches.size(); ++i) {
      if (matches[i].distance.exceeds(rounding_of(expected_.values[i]), noise_[i])) return i;
    }
    return std::nullopt;
  }

  std::string describe(std::size_t index, const Match& pair) const {
    const TrialValue& value = expected_.values[index];
    if (pair.found == nullptr) return value.name + " is missing";
    if (pair.found->text != value.text) {
      return concat(value.name, " is ", pair.found->text, ", but ", value.text, " on one device");
    }
    return concat(value.name, " ",
                  describe_difference(value.values(), pair.found->values(), pair.distance.worst));
  }

  CheckVerdict try_split(const std::vector<double>& shares) {
    const auto differs = [&](const std::string& how) {
      return CheckVerdict{CheckVerdict::differs, concat(describe_split(shares), ", ", how)};
    };
    const TrialOutcome outcome = run(TrialPlan{.shares = shares});
    if (!outcome.error.empty()) {
      return differs(concat("the call fails: ", outcome.error, vector_advice()));
    }
    if (!outcome.backward_error.empty() && expected_.backward_error.empty()) {
      return differs("backward fails: " + outcome.backward_error);
    }
    const std::vector<Match> matches = match(outcome, true);
    // Noise is measured only if plain rounding does not explain a value, and only until it does.
    while (first_excess(matches) && noise_runs_ < most_noise_runs) {
      if (noise_runs_ == 0) {
        if (std::string why = why_unrepeatable(); !why.empty()) {
          return {CheckVerdict::cannot_tell, std::move(why)};
        }
      }
      measure_noise();
      measure_noise();
    }
    if (const std::optional<std::size_t> index = first_excess(matches)) {
      return differs(concat(describe(*index, matches[*index]), ". ",
                            diagnosis(shares, expected_.values[*index].kind)));
    }
    if (const std::string extra = extra_result(outcome); !extra.empty()) {
      return differs(concat(extra, " exists, which it does not on one device. ",
                            diagnosis(shares, TrialValue::result)));
    }
    return {};
  }

  std::string extra_result(const TrialOutcome& outcome) const {
    std::set<std::string_view> names;
    for (const TrialValue& value : expected_.values) names.insert(value.name);
    for (const TrialValue& value : outcome.values) {
      if (value.kind == TrialValue::result && !names.contains(value.name)) return value.name;
    }
    return {};
  }

  /// Runs the call on one device again, and returns a message if its results or state differ, or
  /// else nothing. Such a function cannot be checked, since its changes would be measured as
  /// rounding noise. Changes in the less significant half of the digits are allowed, because a
  /// kernel that adds with atomics causes those.
  std::string why_unrepeatable() const {
    const TrialOutcome again = run({});
    const std::vector<Match> matches = match(again, false);
    for (std::size_t i = 0; i < matches.size(); ++i) {
      const TrialValue& value = expected_.values[i];
      if (value.kind == TrialValue::gradient) continue;
      if (matches[i].distance.greatest <= std::sqrt(rounding_of(value)) / 8) continue;
      return concat("a second run on one device differs from the first: ", describe(i, matches[i]),
                    "; the function uses a counter, a clock or a generator of its own, so compute ",
                    "such a value before the call, and pass it as an argument");
    }
    return {};
  }

  void measure_noise() {
    const TrialOutcome outcome = run(TrialPlan{.noise = RoundingNoise(noise_runs_++)});
    if (!outcome.error.empty() || outcome.backward_error != expected_.backward_error) return;
    const std::vector<Match> matches = match(outcome, false);
    for (std::size_t i = 0; i < matches.size(); ++i) noise_[i].widen(matches[i].distance);
  }

  /// Runs the call again with every operation's value kept, and says where the difference begins.
  std::string diagnosis(const std::vector<double>& shares, TrialValue::Kind kind) const {
    std::string origin;
    std::string cure = kind == TrialValue::gradient ? backward_cure : host_cure;
    try {
      const TrialOutcome alone = run(TrialPlan{.is_traced = true});
      TraceComparison comparison(alone.traces.front(), expected_.rows);
      for (const int number : {0, 1}) {
        comparison.add_noise(
            run(TrialPlan{.noise = RoundingNoise(number), .is_traced = true}).traces);
      }
      const TrialOutcome split = run(TrialPlan{.shares = shares, .is_traced = true});
      const std::string miscount = comparison.first_miscount(split.traces);
      const std::optional<Departure> departure = comparison.first_departure(split.traces);
      if (departure) {
        origin = concat("It begins ", describe_departure(*departure),
                        miscount.empty() ? "" : "; and " + miscount, ". ");
        cure = cure_for(*departure);
      } else if (!miscount.empty()) {
        origin = concat("It begins where ", miscount, ". ");
        cure = control_flow_cure;
      }
      // Entries that a replica lacks show as calls that it does not make, or as other operands.
      if (const std::string advice = vector_cure_if_any(); !advice.empty()) {
        cure = miscount.empty() ? concat(cure, ". Or else ", advice) : advice;
      }
    } catch (const OutOfMemory&) {
      return "There is too little memory to find where it begins; check a smaller batch";
    }
    return concat(origin, "Likely cure: ", cure);
  }

  /// Finds a vector among the arguments whose entries look as if each held the whole batch.
  std::string vector_cure_if_any() const {
    for (const auto& [name, shape] : expected_.vectors) {
      // A call that was refused for the vector's length has no batch size.
      if (expected_.rows < 0 && expected_.error.find(name) != std::string::npos) {
        return vector_cure(name, settings_.dim);
      }
      for (int d = 0; d < shape.dims(); ++d) {
        if (shape[d] == expected_.rows) return vector_cure(name, d);
      }
    }
    return {};
  }

  std::string vector_advice() const {
    const std::string cure = vector_cure_if_any();
    return cure.empty() ? cure : ". Likely cure: " + cure;
  }

  std::string describe_split(const std::vector<double>& shares) const {
    if (expected_.rows == 0) return concat("on ", shares.size(), " replicas");
    std::string sizes;
    for (const double share : shares) {
      sizes += concat(sizes.empty() ? "" : " + ", static_cast<std::int64_t>(share));
    }
    return concat("with ", expected_.rows, " rows split as ", sizes);
  }

  const CheckedCall& call_;
  const TrialSettings settings_;
  const TrialOutcome expected_;
  std::vector<Distance> noise_;  ///< For each of one device's values.
  int noise_runs_ = 0;
  double greatest_gradient_ = 0;
};

LOCKSTEP_INLINE std::string check_call(const CheckedCall& call) {
  refuse_inside_replica("check_parallel", "check the whole call from outside");
  const CheckVerdict verdict = ParallelCheck(call, {}).verdict();
  return verdict.kind == CheckVerdict::agrees ? "" : "check_parallel: " + verdict.message;
}

struct FirstCalls {
  struct Count {
    int checked = 0;
    int tried = 0;  ///< Includes the calls that had one row, or could not be checked.
    bool has_warned = false;
  };
  /// By function, training mode and whether a graph is recorded.
  std::map<std::tuple<std::uintptr_t, bool, bool>, Count> counts;
};

LOCKSTEP_INLINE std::shared_ptr<FirstCalls> first_calls_to_check() {
  const char* text = std::getenv("LOCKSTEP_CHECK_PARALLEL");
  const std::string_view value = text != nullptr ? text : "";
  if (value.empty() || value == "0") return nullptr;
  if (value != "1")
    fail("DataParallel: LOCKSTEP_CHECK_PARALLEL is '", value, "'; set it to 1 or 0");
  return std::make_shared<FirstCalls>();
}

/// Each process checks its own rows, with no communication. So the processes need not agree on
/// which calls are checked, and the others hear of a difference as they do of any error.
LOCKSTEP_INLINE void check_first_calls(FirstCalls& counts, DataParallelImpl& wrapper,
                                       bool is_training, const CheckedCall& call) {
  // Two calls are checked, because a layer whose weights start at zero gives the layers before it
  // zero gradients in the first call, which would hide a difference in them.
  constexpr int most_checked = 2;
  constexpr int most_tried = 8;
  FirstCalls::Count& count =
      counts
          .counts[{reinterpret_cast<std::uintptr_t>(call.run), is_training, modes().record_graph}];
  if (count.checked == most_checked || count.tried == most_tried) return;
  wrapper.recover("DataParallel");
  wrapper.group().reporting_failure([&] {
    const DataParallelOptions& options = wrapper.options();
    wrapper.replicas().refresh();
    // A fault of earlier work must reach the caller, and not be taken for the check's own.
    queue_of(options.devices.front()).synchronize();
    CheckVerdict verdict;
    try {
      verdict =
          ParallelCheck(call, TrialSettings{.device = options.devices.front(),
                                            .dim = options.dim,
                                            .timeout = std::max(options.timeout, default_timeout)})
              .verdict();
    } catch (const OutOfMemory& error) {
      verdict = CheckVerdict{CheckVerdict::cannot_tell,
                             concat("it needs the whole batch on one device: ", error.what())};
    }
    if (verdict.kind == CheckVerdict::differs) {
      fail("DataParallel: LOCKSTEP_CHECK_PARALLEL found that ", verdict.message);
    }
    ++count.tried;
    if (verdict.kind == CheckVerdict::agrees) {
      count.checked += verdict.rows != 1 ? 1 : 0;
    } else if (!std::exchange(count.has_warned, true)) {
      static_cast<void>(std::fprintf(
          stderr, "lockstep: LOCKSTEP_CHECK_PARALLEL could not check a call, because %s\n",
          verdict.message.c_str()));
    }
  });
}

}  // namespace lockstep::detail
