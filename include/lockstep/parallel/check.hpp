#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <type_traits>
#include <utility>

#include "lockstep/parallel/data_parallel.hpp"

namespace lockstep {

/// Converts to true if every split gave what one device gives. Otherwise `message` says what
/// differs, where the difference began, and the likely cure.
struct [[nodiscard]] CheckParallelResult {
  std::string message{};  ///< Is empty if the splits agree.

  /// Tells whether they agree.
  operator bool() const { return message.empty(); }
  /// Prints the message, or that the splits agree.
  friend std::ostream& operator<<(std::ostream& out, const CheckParallelResult& result) {
    return out << (result ? "check_parallel: the splits agree with one device" : result.message);
  }
};

namespace detail {

struct CheckParallel {
  template <class M, class Function, class... Arguments>
  static std::string run(const M& module, Function function, Arguments... arguments) {
    const auto shared = std::make_shared<Function>(std::move(function));
    const auto trial = [&](Trial& each) {
      DataParallel<M>::run_trial(each, module, shared, arguments...);
    };
    return check_call(CheckedCall(trial));
  }
};

}  // namespace detail

/// Tests by experiment that `DataParallel(model).run(function, arguments...)` does not depend on
/// how the batch is split. It runs `function` on one device and on several splits, and compares the
/// results, gradients and buffers up to rounding. All replicas are on the module's own device.
///
/// Each run gets copies of the module and the arguments, and starts from the caller's random state.
/// All three are left as they were. The environment variable `LOCKSTEP_CHECK_PARALLEL=1` makes this
/// check on each wrapper's first calls. See docs/checking.md.
/// ```cpp
/// auto verdict = ls::check_parallel(Net{}, [](Net& m, auto rows) { return m(rows); }, x);
/// ```
template <Module M, class Function, class... Arguments>
CheckParallelResult check_parallel(const M& model, Function&& function, Arguments&&... arguments) {
  return {detail::CheckParallel::run<M, std::decay_t<Function>,
                                     typename detail::Passed<std::decay_t<Arguments>>::type...>(
      model, std::forward<Function>(function), std::forward<Arguments>(arguments)...)};
}

}  // namespace lockstep
