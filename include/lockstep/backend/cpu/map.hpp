#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cpu {

/// The compiled loop of one elementwise function over dense operands of one type, and the type that
/// it writes.
struct DenseLoop {
  void (*run)(void* out, const void* const* operands, Index count) = nullptr;
  DType result = DType::float32;
};

/// Runs the form of a division that vectorises, if all the quotients allow it.
template <class F>
LOCKSTEP_IN_LOOP inline bool try_short_division(float* out, const float* x, const float* y,
                                                Index count) {
  int others = 0;
  for (Index i = 0; i < count; ++i) others += math::has_short_quotient(x[i], y[i]) ? 0 : 1;
  if (others > 0) return false;
  for_each_lane(count, [&](Index i) { out[i] = F::template apply<true>(x[i], y[i]); });
  return true;
}

template <class F, class T>
void map_dense(void* out, const void* const* operands, Index count) {
  using Result = math::Result<F, T>;
  auto* result = static_cast<Result*>(out);
  const auto* x = static_cast<const T*>(operands[0]);
  const auto* y = static_cast<const T*>(operands[F::arity > 1 ? 1 : 0]);
  const auto* z = static_cast<const T*>(operands[F::arity > 2 ? 2 : 0]);
  const T w = F::arity > 3 ? *static_cast<const T*>(operands[3]) : T();
  const auto loop = [=]() LOCKSTEP_IN_LOOP {
    constexpr Index piece = 64;
    const bool is_long = count > 16 * piece;
    for (Index first = 0; first < count; first += piece) {
      if (is_long) prefetch_ahead(x + first, piece);
      if (is_long && F::arity > 1) prefetch_ahead(y + first, piece);
      const Index lanes = std::min(piece, count - first);
      if constexpr (std::is_base_of_v<math::Division, F> && std::is_same_v<T, float>) {
        if (try_short_division<F>(result + first, x + first, y + first, lanes)) continue;
      }
      for_each_lane(lanes, [&](Index lane) {
        const Index i = first + lane;
        result[i] = Result(math::call<F>(x[i], y[i], z[i], w));
      });
    }
  };
  if constexpr (F::is_compute_bound) {
    vectorized_widest<T>(loop);
  } else {
    vectorized<T>(loop);
  }
}

template <class F>
DenseLoop dense_loop_of(DType dtype) {
  return with_element(dtype, [&]<class T>() -> DenseLoop {
    if constexpr (F::template accepts<T>) {
      return {map_dense<F, Wide<T>>, dtype_of<math::Result<F, Wide<T>>>};
    } else {
      return {};
    }
  });
}

inline DenseLoop dense_loop(int function, DType dtype) {
  DenseLoop loop;
  math::Functions::with(function, [&]<class F>() { loop = dense_loop_of<F>(dtype); });
  if (loop.run == nullptr) {
    fail("elementwise function ", function, " does not take ", dtype,
         "; convert with cast<float>(x)");
  }
  return loop;
}

/// Applies an elementwise function. An operand or result that is strided, constant or of reduced
/// precision passes through a small dense buffer that stays in the L1 cache.
inline void map(int function, const View& out, std::span<const Operand> operands) {
  if (out.numel() == 0) return;
  constexpr Index buffered = 512;
  const int arity = std::min(static_cast<int>(operands.size()), 3);
  const Shape* layouts[3] = {};
  DType dtype = out.dtype;
  for (int i = 0; i < arity; ++i) {
    if (operands[i].view == nullptr) continue;
    layouts[i] = &operands[i].view->strides;
    dtype = operands[i].view->dtype;
  }
  const DType computed = wide(dtype);
  const DenseLoop loop = dense_loop(function, dtype);
  const Mover load = mover(computed, dtype);
  Runs runs(out.shape, {&out.strides, layouts[0], layouts[1], layouts[2]});

  alignas(64) AnyElement buffers[4][buffered];
  const bool writes_directly = runs.step(0) == 1 && out.dtype == loop.result;
  bool reads_directly[3] = {};
  Index chunk = writes_directly ? runs.length() : buffered;
  for (int i = 0; i < arity; ++i) {
    reads_directly[i] = layouts[i] != nullptr && runs.step(i + 1) == 1 && dtype == computed;
    if (!reads_directly[i]) chunk = buffered;
    if (layouts[i] != nullptr) continue;
    const AnyElement constant = element_of(operands[i].constant, computed);
    mover(computed, computed)(buffers[i], 1, &constant, 0, std::min(buffered, runs.length()));
  }
  const Mover store = writes_directly ? nullptr : mover(out.dtype, loop.result);
  const AnyElement fourth =
      operands.size() > 3 ? element_of(operands[3].constant, computed) : AnyElement{};

  do {
    for (Index start = 0; start < runs.length(); start += chunk) {
      const Index count = std::min(chunk, runs.length() - start);
      const void* inputs[] = {buffers[0], buffers[1], buffers[2], &fourth};
      for (int i = 0; i < arity; ++i) {
        if (operands[i].view == nullptr) continue;
        const Index step = runs.step(i + 1);
        const void* source = element_at(*operands[i].view, runs.offset(i + 1) + start * step);
        if (reads_directly[i]) {
          inputs[i] = source;
        } else if (step != 0 || start == 0) {
          load(buffers[i], 1, source, step, count);
        }
      }
      void* target = element_at(out, runs.offset(0) + start * runs.step(0));
      loop.run(store == nullptr ? target : buffers[3], inputs, count);
      if (store != nullptr) store(target, runs.step(0), buffers[3], 1, count);
    }
  } while (runs.next());
}

inline void sequence(const View& out, Scalar start, Scalar step) {
  with_element(out.dtype, [&]<class T>() {
    using Number = std::conditional_t<Floating<T>, double, std::int64_t>;
    using Exact = math::Wrapping<Number>;
    const auto first = static_cast<Exact>(start.as<Number>());
    const auto stride = static_cast<Exact>(step.as<Number>());
    for (Index i = 0, count = out.numel(); i < count; ++i) {
      out.as<T>()[i] =
          math::convert<T>(static_cast<Number>(first + static_cast<Exact>(i) * stride));
    }
  });
}

}  // namespace lockstep::detail::cpu
