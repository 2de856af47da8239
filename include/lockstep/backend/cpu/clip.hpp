#pragma once

#include <span>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/reduce.hpp"
#include "lockstep/backend/math/update.hpp"

namespace lockstep::detail::cpu {

inline void sum_squares(const View& out, const TensorList& list) {
  CompensatedSum total;
  for (const TensorList::Entry& entry : std::span(list.entries, list.entries + list.size)) {
    double square = 0;
    reduce(Reduce::sum_squares, {&square, DType::float64, 1, 1},
           {entry.data, entry.dtype, entry.count, 1});
    total.add(square);
  }
  *out.as<double>() = total.value();
}

template <class T>
void scale_array(T* values, Index count, T factor) {
  vectorized<T>(
      [=]() LOCKSTEP_IN_LOOP { for_each_lane(count, [&](Index i) { values[i] *= factor; }); });
}

inline void scale_list(const TensorList& list, double factor) {
  if (factor == 1) return;
  for (const TensorList::Entry& entry : std::span(list.entries, list.entries + list.size)) {
    with_wide(entry.dtype, [&]<class T>() {
      scale_array(static_cast<T*>(entry.data), entry.count, static_cast<T>(factor));
    });
  }
}

inline void clip(const TensorList& list, const View& norm, double max_norm) {
  scale_list(list, math::clip_factor(*norm.as<double>(), max_norm));
}

inline void scale(const TensorList& list, const View& factor) {
  scale_list(list, *factor.as<double>());
}

}  // namespace lockstep::detail::cpu
