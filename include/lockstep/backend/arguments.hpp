#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/core/aborts.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/core/shape.hpp"
#include "lockstep/core/view.hpp"

// What the operations of `Kernels` take. An optional view is a pointer, null when absent.
namespace lockstep::detail {

/// An input of `map`: a view of the output's shape, or one number for every element.
struct Operand {
  const View* view = nullptr;
  Scalar constant{};
};

enum class Reduce : std::uint8_t {
  sum,          ///< Reals give their own type or its Wide; integers and bools give int64_t.
  sum_squares,  ///< Reals only; squared, summed and written as double.
  max,          ///< The input's type. NaN wins.
  min,
};

/// What follows a product or convolution, in the same pass where the back end can.
struct Epilogue {
  const View* bias = nullptr;  ///< Dense; one element for each column or output channel.
  bool relu = false;
};

/// Cross-correlation with zero padding on both sides. The kernel's size is the weight's.
struct ConvGeometry {
  Pair stride{1};
  Pair padding{0};
  Pair dilation{1};
  std::int64_t groups = 1;
};

/// The output's size is its view's, so a last window may hang over the padding (ceil mode).
struct PoolGeometry {
  Pair kernel{1};
  Pair stride{1};
  Pair padding{0};
  Pair dilation{1};
};

/// Batch norm sees its input as a row-major matrix [rows, C], of type T. Weights and biases are [C]
/// of T; statistics are Wide<T>.
struct NormForward {
  const View* x = nullptr;
  /// [parts, 2C + 1] from `norm_moments`, to be combined in order; parts may have no rows. When
  /// absent, the running statistics are used and left as they are.
  const View* moments = nullptr;
  const View* weight = nullptr;
  const View* bias = nullptr;
  const View* residual = nullptr;  ///< Like x; added before the ReLU.
  bool relu = false;
  double eps = 0;
  double momentum = 0;
  const View* running_mean = nullptr;  ///< Updated from `moments`, if those count over one row.
  const View* running_var = nullptr;   ///< Likewise, with the unbiased variance.
  const View* batches_seen = nullptr;  ///< One int64_t, raised by one if `moments` is present.
  /// If present, an abort after this one leaves the three above as they are.
  std::optional<AbortNumber> last_abort{};
};

struct NormBackward {
  const View* grad = nullptr;
  const View* x = nullptr;
  const View* relu_output = nullptr;  ///< If present, `grad` counts as 0 where this is <= 0.
  const View* statistics = nullptr;   ///< As `norm_forward` wrote them.
  const View* weight = nullptr;
};

struct CrossEntropy {
  const View* logits = nullptr;         ///< Row-major [N, C], of type T.
  const View* targets = nullptr;        ///< Dense [N], int64_t.
  const View* class_weights = nullptr;  ///< Dense [C], Wide<T>.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
};

/// One parameter's part in an optimizer step: flat arrays of `count` elements in one order.
struct UpdateSlot {
  void* weight = nullptr;      ///< T.
  const void* grad = nullptr;  ///< Wide<T>, as is all below.
  void* master = nullptr;      ///< For bfloat16 only: what is updated, then rounded into `weight`.
  void* state[3] = {};         ///< As many as the rule's update takes, in its order.
  std::int64_t* steps = nullptr;  ///< On the device, since a skipped step must not count.
  std::int64_t count = 0;
};

}  // namespace lockstep::detail
