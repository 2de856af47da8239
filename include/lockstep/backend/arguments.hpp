#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/core/aborts.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/core/shape.hpp"
#include "lockstep/core/view.hpp"

// The argument types of `Kernels`. An optional view is a pointer that is null when the view is
// absent. T stands for the element type of the operation's input.
namespace lockstep::detail {

/// An input of `map`. It is a view of the output's shape or, if `view` is null, a constant.
struct Operand {
  const View* view = nullptr;
  Scalar constant{};
};

enum class Reduce : std::uint8_t {
  sum,          ///< A sum of reals is T or Wide<T>. A sum of integers or bools is int64_t.
  sum_squares,  ///< For reals only. The squares, their sum and the result are double.
  max,          ///< For `max` and `min`, the result is T, and is NaN if any input is.
  min,
  prod,  ///< The result has the type of a sum.
};

/// The bias and ReLU that follow a matrix product or convolution. A back end fuses them into the
/// same pass where it can.
struct Epilogue {
  const View* bias = nullptr;  ///< Dense, with one element for each column or output channel.
  bool relu = false;
};

/// Describes a cross-correlation with zero padding on both sides. The size of the window comes from
/// the weight's shape.
struct ConvGeometry {
  Pair stride{1};
  Pair padding{0};
  Pair dilation{1};
  std::int64_t groups = 1;
  // These three apply only to volumes.
  std::int64_t depth_stride = 1;
  std::int64_t depth_padding = 0;
  std::int64_t depth_dilation = 1;
};

/// Describes a pooling window. The output's size comes from its view, so the last window may extend
/// past the padding, as in PyTorch's `ceil_mode`.
struct PoolGeometry {
  Pair kernel{1};
  Pair stride{1};
  Pair padding{0};
  Pair dilation{1};
};

/// The inputs of batch norm, which sees `x` as a row-major matrix [rows, C] of T. The weight and
/// bias are [C] of T. All statistics are Wide<T>.
struct NormForward {
  const View* x = nullptr;
  /// The result of `norm_moments`, [parts, 2C + 1], with a part for each rank. The kernel merges
  /// the parts in order, and a part may cover no rows. If this is absent, the kernel normalises
  /// with the running statistics and does not change them.
  const View* moments = nullptr;
  const View* weight = nullptr;
  const View* bias = nullptr;
  const View* residual = nullptr;  ///< Has the shape of `x`, and is added before the ReLU.
  bool relu = false;
  double eps = 0;
  double momentum = 0;
  const View* running_mean = nullptr;  ///< Updated if `moments` cover more than one row.
  const View* running_var = nullptr;   ///< Updated likewise, with the unbiased variance.
  const View* batches_seen = nullptr;  ///< One int64_t, incremented if `moments` is present.
  /// If this is present and a later abort has reached the device, the kernel changes neither the
  /// running statistics nor `batches_seen`, because the moments may be wrong.
  std::optional<AbortNumber> last_abort{};
  /// Gets what backward needs of the ReLU, in `FusedKernels::relu_mask_bytes` bytes whose layout is
  /// the back end's own.
  const View* relu_mask = nullptr;
};

/// The inputs of batch norm's two backward kernels, laid out as in `NormForward`.
struct NormBackward {
  const View* grad = nullptr;
  const View* x = nullptr;
  const View* relu_output = nullptr;  ///< If present, `grad` counts as 0 where this is <= 0.
  const View* statistics = nullptr;   ///< As `norm_forward` wrote them.
  const View* weight = nullptr;
  const View* relu_mask = nullptr;  ///< As `norm_forward` wrote it, in place of `relu_output`.
  /// These two go together, with a mask, and only to `norm_backward_sums`. It adds `addend` to
  /// `grad`, masks the sum and writes it to `total`, which may be exactly either of the two.
  const View* addend = nullptr;
  const View* total = nullptr;
};

struct CrossEntropy {
  const View* logits = nullptr;         ///< Row-major [N, C], of type T.
  const View* targets = nullptr;        ///< Dense [N], int64_t.
  const View* class_weights = nullptr;  ///< Dense [C], Wide<T>.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
};

/// One parameter's memory for an optimizer step. The weight, the gradient, the master and the state
/// are flat arrays of `count` elements in the same order.
struct UpdateEntry {
  void* weight = nullptr;      ///< Holds T.
  const void* grad = nullptr;  ///< Holds Wide<T>, as `master` and `state` do.
  /// Only for a T of reduced precision. The step updates this, and rounds it into `weight`.
  void* master = nullptr;
  void* state[3] = {};  ///< The arrays that the update rule needs, in the rule's order.
  /// The step count is on the device, because a skipped step must not count.
  std::int64_t* steps = nullptr;
  std::int64_t count = 0;
};

/// Any number of flat arrays of float or double, for a multi-tensor kernel. Each is cut into
/// chunks, and has at least one. The chunks are numbered through the whole list.
struct TensorList {
  static constexpr std::int64_t chunk_size = 8192;

  struct Entry {
    void* data = nullptr;
    std::int64_t count = 0;
    std::int64_t first_chunk = 0;
    DType dtype = DType::float32;
  };

  const Entry* entries = nullptr;  ///< In the device's memory. There is at least one.
  std::int64_t size = 0;
  std::int64_t chunks = 0;
};

}  // namespace lockstep::detail
