#pragma once

#include <functional>
#include <string>

#include "ops/support.hpp"
#include "support/warnings.hpp"

// Each check runs one function under wrappers of several sizes. The bare module is the reference.
namespace lockstep::test::ops::sharding {

struct Net {
  Parameter<double> w{scattered({1, 2}, 5)};
  LOCKSTEP_MODULE(w)
};

using N = const Net&;
using X = const Real&;
using Function = std::function<Real(const Net&, const Real&)>;

/// Four rows make shards of four, of two, of two and one, and of one row each.
const Shape input_shape{4, 2, 3};
constexpr int device_counts[] = {1, 2, 3, 4};

inline Real run_on(int devices, const Function& f, const Real& x) {
  DataParallel net(Net{}, {.devices = replicas(devices)});
  manual_seed(1);
  return net.run(f, x);
}

/// The result is one device's, and nothing is warned of.
inline void check_like_one_device(const Function& f, const Real& x = scattered(input_shape)) {
  manual_seed(1);
  const Real expected = f(Net{}, x);
  for (const int devices : device_counts) {
    INFO(devices, " devices");
    CHECK(warnings_from([&] {
            check_values(run_on(devices, f, x), expected.shape(), expected.to_vector());
          }) == "");
  }
}

inline void check_refused(const Function& f, const std::string& phrase,
                          const Real& x = scattered(input_shape)) {
  for (const int devices : device_counts) {
    INFO(devices, " devices");
    check_error([&] { run_on(devices, f, x); }, {phrase});
  }
}

/// Returns the warnings of `action`, followed by its error.
inline std::string messages_from(const std::function<void()>& action) {
  std::string error;
  const std::string warnings = warnings_from([&] {
    try {
      action();
    } catch (const Error& thrown) {
      error = thrown.what();
    }
  });
  return warnings + error;
}

inline void check_mentions(const std::string& messages, const std::string& phrase) {
  CHECK_MESSAGE(messages.find(phrase) != std::string::npos, "'", phrase, "' not in: ", messages);
}

/// On several devices, a warning or an error has the phrase.
inline void check_says(const Function& f, const std::string& phrase,
                       const Real& x = scattered(input_shape)) {
  for (const int devices : {2, 3, 4}) {
    INFO(devices, " devices");
    check_mentions(messages_from([&] { run_on(devices, f, x); }), phrase);
  }
}

/// `wrong` gets the advice, and `mended`, which follows it, gives what one device gives for
/// `wrong`.
inline void check_advice(const Function& wrong, const std::string& advice, const Function& mended,
                         const Real& x = scattered(input_shape)) {
  INFO(advice);
  check_says(wrong, advice, x);
  check_like_one_device(mended, x);
  manual_seed(1);
  const Real expected = wrong(Net{}, x);
  check_values(run_on(3, mended, x), expected.shape(), expected.to_vector());
}

/// The column 1, 2, 3, 4.
inline Real column() { return tensor<double>({1, 2, 3, 4}, {4, 1}, device()); }

inline Real zeros_beside(const Real& x, const Shape& shape = {}) {
  return zeros<double>(shape, x.device());
}
inline Real ones_beside(const Real& x, const Shape& shape = {}) {
  return ones<double>(shape, x.device());
}

}  // namespace lockstep::test::ops::sharding
