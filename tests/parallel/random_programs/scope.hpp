#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <random>
#include <vector>

#include "lockstep/lockstep.hpp"

// A random program is drawn while it runs. Every run draws from the same seed, and what a draw may
// know of a tensor was noted in a first run on the whole batch, so all replicas draw alike.
namespace lockstep::test::random_programs {

// The slow suite builds the programs for the other element types too.
#ifdef LOCKSTEP_TEST_FLOAT
using Float = LOCKSTEP_TEST_FLOAT;
#else
using Float = double;
#endif
using Real = Tensor<Float>;
using Statistic = Tensor<detail::Wide<Float>>;
using Labels = Tensor<std::int64_t>;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int between(std::int64_t low, std::int64_t high) {
    return static_cast<int>(
        low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1)));
  }
  int below(std::int64_t count) { return between(0, count - 1); }
  bool chance(double p) { return below(1000) < p * 1000; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  std::mt19937_64 engine_;
};

/// A tensor, with the test's own account of it, which owes nothing to the library's sharding rules.
struct Value : Real {
  Shape whole;  ///< Its shape on one device.
  int rows;     ///< The dimension that holds them, or -1.
  int filter;   ///< Says which samples have been left out or repeated; 0 for none.

  bool has_rows() const { return rows >= 0; }
};

/// What the first run of a program makes, and the later ones use in the same order.
struct State {
  std::vector<Parameter<Float>> weights;
  std::vector<Buffer<Float>> statistics;
  std::vector<nn::LSTM<Float>> lstms;
  std::vector<nn::GRU<Float>> grus;
  std::vector<Shape> notes;
  bool is_planned = false;
  // Of the first run.
  bool mixes_rows = false;
  bool communicates = false;
  LOCKSTEP_MODULE(weights, statistics, lstms, grus)
};

/// One run of a program: the values so far, and the ways to draw an operation's arguments.
class Scope : public Dice {
 public:
  Scope(std::uint64_t seed, bool may_mix, State& state)
      : Dice(seed), may_mix_(may_mix), state_(state) {}

  std::vector<Value> values;
  std::vector<Real> samples;  ///< The input's rows, which came as a vector.

  /// What `observe` gave in the first run.
  Shape noted(const std::function<Shape()>& observe) {
    if (!state_.is_planned) state_.notes.push_back(observe());
    return state_.notes.at(next_note_++);
  }
  Value value(const Real& y, int rows, int filter) {
    return {y, noted([&] { return y.shape(); }), rows, rows >= 0 ? filter : 0};
  }
  /// A result with the rows of `x`, where they were or at `rows`.
  Value like(const Value& x, const Real& y) { return value(y, x.rows, x.filter); }
  Value moved(const Value& x, int rows, const Real& y) {
    return value(y, x.has_rows() ? rows : -1, x.filter);
  }
  /// A result for which dimension `dim` of `x` was resized, or else removed.
  Value changed(const Value& x, int dim, const Real& y) {
    return moved(x,
                 x.rows == dim                       ? -1
                 : x.rows > dim && y.dim() < x.dim() ? x.rows - 1
                                                     : x.rows,
                 y);
  }
  /// A result of `x` that needs all its rows.
  Value crossed(const Value& x, const Real& y) {
    note_crossing(x);
    return value(y, -1, 0);
  }
  void note_crossing(const Value& x) {
    if (!state_.is_planned && x.has_rows()) state_.communicates = true;
  }

  /// Whether to do something to the rows of `x` that a shard cannot do alone.
  bool mixes(const Value& x) { return x.has_rows() && x.filter == 0 && slips(); }
  /// Whether to do anything else that depends on the split, or that cannot be told from it.
  bool slips() {
    if (!may_mix_ || !chance(0.5)) return false;
    if (!state_.is_planned) state_.mixes_rows = true;
    return has_mixed_ = true;
  }
  /// After that, the account of the rows may be wrong, and must not be told to the library.
  bool has_mixed() const { return has_mixed_; }

  /// Mostly the latest, so that chains grow; what is never drawn again is an unused branch.
  Value any() { return chance(0.5) ? values.back() : values[below(std::ssize(values))]; }
  Value with_rows() {
    const Value x = any();
    return x.has_rows() ? x : values.front();
  }
  /// With a dimension besides that of the rows.
  Value with_features() {
    const Value x = any();
    return x.dim() > (x.has_rows() ? 1 : 0) ? x : like(x, unsqueeze(x, -1));
  }
  /// A dimension of a value `with_features`, but not that of the rows, unless the program mixes.
  int dim(const Value& x) {
    if (mixes(x)) return x.rows;
    const int d = below(x.dim() - (x.has_rows() ? 1 : 0));
    return x.has_rows() && d >= x.rows ? d + 1 : d;
  }

  /// Some value, projected to [rows, tail...].
  Value shaped(const Shape& tail) {
    Value x = with_features();
    if (x.rows > 0) x = moved(x, 0, transpose(x, 0, x.rows));
    x = like(x, x.dim() > 1 ? flatten(x, 1) : unsqueeze(x, 1));
    Shape shape = tail;
    shape.insert(0, -1);
    return like(x, reshape(tanh(linear(x, weight({tail.numel(), x.whole[1]}))), shape));
  }

  /// Something that broadcasts to `x`.
  Real partner(const Value& x) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      Value other = any();
      const bool is_aligned = other.rows == x.rows && other.filter == x.filter;
      if (other.whole == x.whole && (is_aligned || mixes(x.has_rows() ? x : other))) return other;
      if (other.dim() == 0) return other;
    }
    Shape shape;
    for (int d = below(x.dim() + 1); d < x.dim(); ++d) {
      shape.push_back((d == x.rows && !mixes(x)) || chance(0.3) ? 1 : x.whole[d]);
    }
    return weight(shape);
  }

  /// A parameter: new, tied to an earlier one, or frozen.
  Real weight(const Shape& shape) {
    const bool is_tied = chance(0.4);
    const bool is_frozen = chance(0.1);
    if (!state_.is_planned) {
      Parameter<Float> made(rand<Float>(shape, place()) - 0.4);
      made.requires_grad(!is_frozen);
      const Parameter<Float>* chosen = &made;
      for (const Parameter<Float>& earlier : state_.weights) {
        if (is_tied && earlier.shape() == shape) chosen = &earlier;
      }
      state_.weights.push_back(*chosen);
    }
    return state_.weights.at(next_weight_++);
  }
  Real optional_weight(const Shape& shape) { return chance(0.7) ? weight(shape) : Real(); }
  /// A buffer of positive values.
  Real buffer(const Shape& shape) {
    if (!state_.is_planned) state_.statistics.emplace_back(rand<Float>(shape, place()) + 0.5);
    return state_.statistics.at(next_buffer_++);
  }
  /// The same, in the type of a batch norm's running statistics.
  Statistic statistic(const Shape& shape) { return cast<detail::Wide<Float>>(buffer(shape)); }
  const nn::LSTM<Float>& lstm(std::int64_t inputs, const nn::RecurrentOptions& options) {
    if (!state_.is_planned) state_.lstms.emplace_back(inputs, 2, options).to(place());
    return state_.lstms.at(next_lstm_++);
  }
  const nn::GRU<Float>& gru(std::int64_t inputs, const nn::RecurrentOptions& options) {
    if (!state_.is_planned) state_.grus.emplace_back(inputs, 2, options).to(place());
    return state_.grus.at(next_gru_++);
  }

  Device place() const { return values.front().device(); }

 private:
  bool may_mix_;
  bool has_mixed_ = false;
  State& state_;
  std::size_t next_note_ = 0;
  std::size_t next_weight_ = 0;
  std::size_t next_buffer_ = 0;
  std::size_t next_lstm_ = 0;
  std::size_t next_gru_ = 0;
};

/// Moves values off kinks and ties, where rounding alone would choose the branch.
inline Real generic(const Real& x) { return x + rand_like(x) - 0.5; }

inline Real positive(const Real& x) { return square(x) + 0.5; }

struct Operation {
  const char* name;
  std::function<Value(Scope&)> draw;
};

using Operations = std::vector<Operation>;

}  // namespace lockstep::test::random_programs
