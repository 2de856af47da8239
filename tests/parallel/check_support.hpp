#pragma once

#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>

#include "parallel/models.hpp"

namespace lockstep::test::checking {

/// Four rows: [[1], [2], [3], [4]].
template <class T = double>
Tensor<T> column() {
  return cast<T>(tensor<double>({1, 2, 3, 4}, {4, 1}, device()));
}

inline void check_passes(const CheckParallelResult& result) {
  CHECK_MESSAGE(bool(result), result.message);
}

inline void check_fails(const CheckParallelResult& result,
                        std::initializer_list<std::string> phrases) {
  CHECK_FALSE(bool(result));
  for (const std::string& phrase : phrases) {
    CHECK_MESSAGE(result.message.find(phrase) != std::string::npos, "'", phrase,
                  "' not in: ", result.message);
  }
}

/// Has every operation whose rounding or whose branch may depend on the split. The bias before the
/// norm has a gradient of pure rounding error. It takes [N, 1, 6, 6] images.
template <class T>
struct Classifier {
  nn::Conv2d<T> conv{1, 4, 3, {.padding = 1}};
  nn::BatchNorm2d<T> norm{4};
  nn::Linear<T> hidden{4 * 3 * 3, 8};
  nn::Linear<T> head{8, 3};
  LOCKSTEP_MODULE(conv, norm, hidden, head)

  Tensor<T> forward(const Tensor<T>& x) {
    const Tensor<T> features = flatten(max_pool2d(relu(norm(conv(x))), 2), 1);
    return head(dropout(relu(hidden(features)), 0.25, is_training()));
  }
};

inline const auto loss_of = [](auto& model, const auto& x, const Labels& y) {
  return cross_entropy(model(x), y);
};

/// Sets LOCKSTEP_CHECK_PARALLEL while it lives.
class CheckVariable {
 public:
  explicit CheckVariable(const char* value) {
    if (const char* text = std::getenv(name)) before_ = text;
    setenv(name, value, 1);
  }
  CheckVariable(const CheckVariable&) = delete;
  CheckVariable& operator=(const CheckVariable&) = delete;
  ~CheckVariable() { before_ ? setenv(name, before_->c_str(), 1) : unsetenv(name); }

 private:
  static constexpr const char* name = "LOCKSTEP_CHECK_PARALLEL";
  std::optional<std::string> before_;
};

}  // namespace lockstep::test::checking
