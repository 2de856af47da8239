#pragma once

#include <algorithm>
#include <span>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cuda {

/// Applies an elementwise function. One kernel serves all functions of a type and arity: they are
/// limited by memory bandwidth, so choosing among them at run time costs nothing, and it saves
/// compiling and loading hundreds of kernels. A function with a fourth operand, which is a number,
/// shares the kernel for three.
template <class T, int Arity, class List = math::Functions>
struct MapBody;

template <class T, int Arity, class... Functions>
struct MapBody<T, Arity, math::FunctionList<Functions...>> {
  static constexpr int lanes = lanes_of<T>;
  using Values = Pack<Wide<T>, lanes>;

  struct Input {
    const T* data = nullptr;  ///< If null, every element is `constant`.
    Access access{};
    Wide<T> constant{};
  };

  Runs runs;
  int function;
  void* out;
  Access out_access;
  Input inputs[Arity] = {};
  Wide<T> fourth{};

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<Arity + 1> at = runs.locate<Arity + 1>(i);
      Fetched<T> packs[Arity];
      LOCKSTEP_UNROLL
      for (int k = 0; k < Arity; ++k) packs[k] = read(inputs[k], at[k + 1], at.count);
      Values x[Arity];
      LOCKSTEP_UNROLL
      for (int k = 0; k < Arity; ++k) x[k] = values_of(inputs[k], packs[k]);
      Values y{};
      bool is_predicate = false;
      int number = 0;
      static_cast<void>((try_apply<Functions>(number++, y, is_predicate, x) || ...));
      if (is_predicate) {
        store(static_cast<bool*>(out) + at[0], at.count, out_access, converted<bool>(y));
      } else {
        store(static_cast<T*>(out) + at[0], at.count, out_access, converted<T>(y));
      }
    }
  }

  /// Unused lanes hold ones, which every function accepts.
  __device__ static Fetched<T> read(const Input& input, Index offset, int count) {
    if (input.data == nullptr) return {};
    return fetch(input.data + offset, count, input.access, T(1));
  }

  __device__ static Values values_of(const Input& input, const Fetched<T>& pack) {
    Values values;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      values[lane] = input.data != nullptr ? pack[lane] : input.constant;
    }
    return values;
  }

  /// Applies F, which is entry `number` of the list, if it is the chosen function. Returns whether
  /// it was.
  template <class F>
  __device__ bool try_apply([[maybe_unused]] int number, [[maybe_unused]] Values& y,
                            [[maybe_unused]] bool& is_predicate,
                            [[maybe_unused]] const Values (&x)[Arity]) const {
    if constexpr ((F::arity < 3 ? F::arity : 3) == Arity && F::template accepts<T>) {
      if (number != function) return false;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        y[lane] =
            Wide<T>(math::call<F>(x[0][lane], x[1 % Arity][lane], x[2 % Arity][lane], fourth));
      }
      is_predicate = math::is_predicate<F>;
      return true;
    } else {
      return false;
    }
  }
};

template <class T, int Arity>
void map_as(const Launcher& launcher, int function, const View& out,
            std::span<const Operand> operands) {
  const Shape* strides[3] = {};
  for (int k = 0; k < Arity; ++k) {
    if (operands[k].view != nullptr) strides[k] = &operands[k].view->strides;
  }
  const Runs runs =
      packed_runs(lanes_of<T>, out.shape, {&out.strides, strides[0], strides[1], strides[2]});
  MapBody<T, Arity> body{runs, function, out.data, runs.access(0, out)};
  for (int k = 0; k < Arity; ++k) {
    if (const View* view = operands[k].view) {
      body.inputs[k].data = view->as<T>();
      body.inputs[k].access = runs.access(k + 1, *view);
    } else {
      body.inputs[k].constant = operands[k].constant.template as<Wide<T>>();
    }
  }
  if (operands.size() > 3) body.fourth = operands[3].constant.template as<Wide<T>>();
  launcher.for_each(runs.packs(), body);
}

inline void map(const Launcher& launcher, int function, const View& out,
                std::span<const Operand> operands) {
  if (out.numel() == 0) return;
  const auto is_view = [](const Operand& operand) { return operand.view != nullptr; };
  const DType dtype = std::find_if(operands.begin(), operands.end(), is_view)->view->dtype;
  with_element(dtype, [&]<class T>() {
    decltype(&map_as<float, 1>) run = nullptr;
    math::Functions::with(function, [&]<class F>() {
      if constexpr (F::template accepts<T>) run = map_as<T, (F::arity < 3 ? F::arity : 3)>;
    });
    if (run == nullptr) {
      fail("elementwise function ", function, " does not take ", dtype,
           "; convert with cast<float>(x)");
    }
    run(launcher, function, out, operands);
  });
}

/// Applies the part of an epilogue that cuBLASLt or cuDNN has not fused. The bias has one element
/// for each index along `dim`.
inline void apply_epilogue(const Launcher& launcher, const View& out, int dim,
                           const Epilogue& epilogue) {
  if (epilogue.bias != nullptr) {
    const View bias{epilogue.bias->data, out.dtype, out.shape,
                    with_entry(Shape::filled(out.dims(), 0), dim, 1)};
    const Operand operands[] = {{.view = &out}, {.view = &bias}};
    map(launcher, math::Functions::index_of<math::Add>(), out, operands);
  }
  if (epilogue.relu) {
    const Operand operands[] = {{.view = &out}};
    map(launcher, math::Functions::index_of<math::Relu>(), out, operands);
  }
}

}  // namespace lockstep::detail::cuda
