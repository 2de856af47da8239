#pragma once

#include <cmath>
#include <map>
#include <string>

#include "parallel/random_programs/elementwise.hpp"
#include "parallel/random_programs/idioms.hpp"
#include "parallel/random_programs/indexing.hpp"
#include "parallel/random_programs/layers.hpp"
#include "parallel/random_programs/numeric.hpp"
#include "parallel/random_programs/reductions.hpp"
#include "parallel/random_programs/resampling.hpp"
#include "parallel/random_programs/sequences.hpp"
#include "parallel/random_programs/spatial.hpp"

namespace lockstep::test::random_programs {

/// Those that cross replicas come first, and the idioms last.
inline const Operations& all_operations() {
  static const Operations all = [] {
    Operations list = collective_operations();
    for (const Operations& family :
         {elementwise_operations(), shape_operations(), reducing_operations(), layer_operations(),
          indexing_operations(), spatial_operations(), resampling_operations(),
          numeric_operations(), sequence_operations(), idioms()}) {
      list.insert(list.end(), family.begin(), family.end());
    }
    return list;
  }();
  return all;
}

using Outputs = std::map<std::string, Real>;

/// The module whose `forward` is the program with a given number.
struct Program {
  int number = 0;
  int rows_dim = 0;
  bool may_mix = false;
  State state{};
  std::vector<std::string> steps{};
  bool recomputes = false;  ///< By its number, it recomputes all, some steps, or both.
  LOCKSTEP_MODULE(state)

  Outputs forward(const Real& x, const Real& extra, const std::vector<Real>& samples) {
    if (!recomputes || number % 3 == 0) return run(x, extra, samples);
    return recompute(&Program::run, *this, x, extra, samples);
  }

 private:
  Outputs run(const Real& x, const Real& extra, const std::vector<Real>& samples) {
    static const auto collectives = std::ssize(collective_operations());
    static const auto idiom_count = std::ssize(idioms());
    const Operations& all = all_operations();
    Scope s(number, may_mix, state);
    s.samples = samples;
    s.values.push_back(s.value(x, rows_dim, 0));
    s.values.push_back(s.value(extra, -1, 0));
    s.values.push_back(s.like(s.values.front(), x * s.partner(s.values.front())));
    const int length = s.between(3, 10);
    const int collective_at = s.between(1, length - 1);
    for (int step = 0; step < length; ++step) {
      // The first steps of successive programs go through the whole list.
      run_step(s, all[step == 0 ? number % std::ssize(all)
                                : s.below(step == collective_at ? collectives : std::ssize(all))]);
      if (s.chance(0.15)) run_step(s, all[std::ssize(all) - 1 - s.below(idiom_count)]);
      if (s.chance(0.08)) run_step(s, {"grad", &draw_gradient});
    }
    Outputs outputs{{"last", s.values.back()}};
    for (int i = s.between(1, 3); i > 0; --i) {
      const Value y = s.any();
      outputs[std::to_string(i)] = !y.has_rows() && s.chance(0.3) ? batch_sum(y) : Real(y);
    }
    return outputs;
  }

  enum Verdict : std::uint8_t { keep, squash, drop };

  static Verdict judge(const Real& y) {
    if (y.numel() > 1500 || y.dim() > 5) return drop;
    const double greatest = max(abs(y)).item();
    return !std::isfinite(greatest) ? drop : greatest > 4 ? squash : keep;
  }

  void run_step(Scope& s, const Operation& operation) {
    const bool is_recomputed = recomputes && number % 3 != 1 && s.values.size() % 4 != 0;
    Value y = is_recomputed ? recompute(operation.draw, s) : operation.draw(s);
    if (!state.is_planned) steps.emplace_back(operation.name);
    const std::int64_t verdict = s.noted([&] { return Shape(int{judge(y)}); }).front();
    if (verdict != drop) s.values.push_back(verdict == squash ? s.like(y, tanh(y / 4)) : y);
  }
};

}  // namespace lockstep::test::random_programs
