#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/backend/math/random.hpp"
#include "lockstep/backend/math/update.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// The arithmetic that every back end provides for a device.
///
/// - Callers have checked devices, types and shapes. Outputs come first and are fully overwritten.
/// - A view may have any strides unless its operation says otherwise, is aligned only to its
///   element, and may be empty. An output overlaps no input, except exactly in `map` and
///   `norm_backward`.
/// - The same call gives the same bits every time.
/// - An index or label out of range is a *fault*. The CPU throws `Error` at once. A GPU touches no
///   memory for it, records it, and throws the same error from the next wait.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Returns this device's optional kernels, which all decline unless `set_fused` has given others.
  FusedKernels& fused() { return fused_ != nullptr ? *fused_ : declining_; }
  /// Sets the optional kernels, which the caller keeps alive, and returns the previous pointer.
  /// Nothing locks it, so a back end calls this before any other thread can use the device.
  FusedKernels* set_fused(FusedKernels* kernels) { return std::exchange(fused_, kernels); }

  virtual void fill(const View& out, Scalar value) = 0;
  /// Equal shapes, any two types: see `math::convert`.
  virtual void copy(const View& out, const View& in) = 0;
  /// Applies the entry `function` of `math::Functions`. At least one operand is a view, and all
  /// views among them have one type.
  virtual void map(int function, const View& out, std::span<const Operand> operands) = 0;
  /// Dense and one-dimensional: `start + i * step`, in int64_t for integers, else in double.
  virtual void sequence(const View& out, Scalar start, Scalar step) = 0;
  /// Row-major reals: see `math::random_element`.
  virtual void random(const View& out, const Draw& draw) = 0;

  /// `out` is row-major, with `in`'s shape except for size 1 along what is reduced. The rounding
  /// error of a sum must not grow in proportion to its length. Only sums may be over nothing.
  virtual void reduce(Reduce kind, const View& out, const View& in) = 0;
  /// The int64_t positions along `dim` of the k greatest or least elements, best first, where k is
  /// the size of the row-major `out` along `dim`. NaN is greatest; the first of equals comes first.
  /// For k = 1 with `nan_wins`, NaN is also least, as argmin wants.
  virtual void top_indices(const View& out, const View& in, int dim, bool greatest,
                           bool nan_wins) = 0;
  /// Along the middle dimension of row-major [outer, size, inner].
  virtual void softmax(const View& out, const View& in, bool log) = 0;

  /// `out[.., i, ..] = in[.., index[.., i, ..], ..]`, of any type. `index` has `out`'s shape, often
  /// by broadcasting; `in` has it too, except along `dim`. `operation` is a literal for faults.
  virtual void gather(const View& out, const View& in, int dim, const View& index,
                      const char* operation) = 0;
  /// The adjoint of `gather`, for reals: `out` is zeros plus each element of `in` at its index.
  virtual void scatter_add(const View& out, const View& in, int dim, const View& index,
                           const char* operation) = 0;

  /// Row-major [B, M, N] = [B, M, K] x [B, K, N], of reals. Each input matrix is row-major or
  /// column-major with a leading dimension no less than its extent; its batch stride is free and
  /// may be 0. `out` is T or Wide<T>, and the bias has its type.
  virtual void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) = 0;

  // Images are [N, C, H, W] and weights [K, C / groups, R, S], all dense and channels-last.
  virtual void conv_forward(const View& y, const View& x, const View& weight,
                            const ConvGeometry& geometry, const Epilogue& epilogue) = 0;
  virtual void conv_backward_data(const View& dx, const View& dy, const View& weight,
                                  const ConvGeometry& geometry) = 0;
  virtual void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                                    const ConvGeometry& geometry) = 0;

  /// `winners` is laid out like `y` and holds `row * kernel.width + column` within each window: as
  /// uint8_t for windows of up to 256 elements, else as int64_t. NaN wins, then the first maximum.
  virtual void max_pool(const View& y, const View& winners, const View& x,
                        const PoolGeometry& geometry) = 0;
  virtual void max_pool_backward(const View& dx, const View& dy, const View& winners,
                                 const PoolGeometry& geometry) = 0;
  /// Reads `x` at the winners: the adjoint of `max_pool_backward`.
  virtual void max_pool_select(const View& y, const View& x, const View& winners,
                               const PoolGeometry& geometry) = 0;

  /// Writes x's C means, C sums of squared deviations and row count to row `part` of `moments`, and
  /// zeros to the other rows, so that a sum over replicas collects them all. Must stay accurate
  /// when a mean dwarfs its deviation.
  virtual void norm_moments(const View& moments, int part, const View& x) = 0;
  /// `statistics` gets [2C + 1]: the means, 1 / sqrt(variance + eps), and the rows of all parts.
  virtual void norm_forward(const View& y, const View& statistics, const NormForward& in) = 0;
  /// `sums` gets [2C] of Wide<T>: each channel's sum of the gradient, then of the gradient times
  /// the normalised input. `dbias` and `dweight`, of Wide<T>, get the same two halves.
  virtual void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                                  const NormBackward& in) = 0;
  /// `sums` cover all parts; they are absent when the running statistics were used. `dx` may be
  /// the gradient that comes in.
  virtual void norm_backward(const View& dx, const View* dresidual, const View* sums,
                             const NormBackward& in) = 0;

  /// `rows` is row-major [2, N] of Wide<T>: each row's weighted loss, and its weight in the mean.
  /// Both are 0 if it is ignored. A faulty label's loss is NaN.
  virtual void cross_entropy(const View& rows, const CrossEntropy& in) = 0;
  /// `grad` is [N] of Wide<T>, often broadcast. Ignored rows get exact zeros, whatever `grad` is. A
  /// faulty label is a fault here too.
  virtual void cross_entropy_backward(const View& dlogits, const View& grad,
                                      const CrossEntropy& in) = 0;

  /// Raises each slot's `steps` and applies `math::SgdUpdate` or `math::AdamUpdate`, unless
  /// `skip_flag` points to a float on the device that is not zero.
  virtual void update(DType dtype, const UpdateRule& rule, std::span<const UpdateSlot> slots,
                      const float* skip_flag) = 0;

 private:
  FusedKernels* fused_ = nullptr;
  FusedKernels declining_;
};

}  // namespace lockstep::detail
