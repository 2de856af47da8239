#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/backend/math/random.hpp"
#include "lockstep/backend/math/update.hpp"
#include "lockstep/backend/resampling.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// The kernels that every back end must provide for a device. Optional ones are in `FusedKernels`.
/// On a GPU a call only adds work to the device's queue, and the views are not used after it
/// returns, although their memory is. T stands for the inputs' element type.
///
/// - Callers have checked devices, types and shapes. Outputs come first and are fully overwritten.
/// - A view may have any strides unless its kernel says otherwise, is aligned only to its element,
///   and may be empty. An output overlaps no input, except that it may be exactly an input in
///   `map`, `norm_backward`, `softmax_backward` and `cross_entropy_backward`.
/// - The same call gives the same bits every time.
/// - An index or label that is out of range is a fault. The CPU throws `Error` at once. A GPU
///   touches no memory for that index, records the fault, and throws the same error from the next
///   wait for the device.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Returns this device's optional kernels, which all decline unless `set_fused` has given others.
  FusedKernels& fused() { return fused_ != nullptr ? *fused_ : declining_; }
  /// Sets the optional kernels, which the caller keeps alive, and returns the previous pointer.
  /// Nothing locks it, so a back end that has such kernels must call this in its queue's
  /// constructor.
  FusedKernels* set_fused(FusedKernels* kernels) { return std::exchange(fused_, kernels); }

  /// Writes `value.saturated(out.dtype)`, so a finite number stays finite.
  virtual void fill(const View& out, Scalar value) = 0;
  /// Copies between views of equal shape and any two types, converting as `math::convert` does.
  /// Here alone a stride may be negative: one of `in`, which is then read backward.
  virtual void copy(const View& out, const View& in) = 0;
  /// Applies the entry `function` of `math::Functions`. At least one operand is a view, and all
  /// views among them have one type. A fourth operand is a number.
  virtual void map(int function, const View& out, std::span<const Operand> operands) = 0;
  /// Writes `start + i * step` to the dense vector `out`. It computes in int64_t for integers, and
  /// in double otherwise.
  virtual void sequence(const View& out, Scalar start, Scalar step) = 0;
  /// Fills the row-major reals of `out` with the values that `math::random_element` defines.
  virtual void random(const View& out, const Draw& draw) = 0;

  /// Reduces `in` along the dimensions where the row-major `out` has size 1; its other sizes are
  /// those of `in`. The rounding error of a sum must not grow in proportion to its length. Only a
  /// sum or a product may be taken over no elements.
  virtual void reduce(Reduce kind, const View& out, const View& in) = 0;
  /// Computes `out[i] = factors[i] * out[i - 1] + terms[i]` along the middle dimension of row-major
  /// [outer, size, inner], or with `reversed` from the other end. Either input may be absent. The
  /// value before the first is 0, or 1 without terms. All are float, double or int64_t, and reals
  /// are accumulated in double.
  virtual void scan(const View& out, const View* factors, const View* terms, bool reversed) = 0;
  /// Writes the int64_t positions along `dim` of the k greatest or least elements, best first,
  /// where k is the size of the row-major `out` along `dim`. NaN counts as greatest, and equal
  /// elements keep their order. For k = 1 with `nan_wins`, NaN also counts as least, as argmin
  /// needs.
  virtual void top_indices(const View& out, const View& in, int dim, bool greatest,
                           bool nan_wins) = 0;
  /// Takes the softmax, or its log, along the middle dimension of row-major [outer, size, inner].
  virtual void softmax(const View& out, const View& in, bool log) = 0;
  /// Writes the gradient of that softmax's input, given its result `y` and the gradient of `y`. All
  /// three are of T, and laid out alike.
  virtual void softmax_backward(const View& dx, const View& grad, const View& y, bool log) = 0;

  /// Computes `out[.., i, ..] = in[.., index[.., i, ..], ..]` for any type. `index` has the shape
  /// of `out`, often by broadcasting, and so has `in` except along `dim`. `operation` names the
  /// caller in a fault, which may be reported later, so it must be a string literal.
  virtual void gather(const View& out, const View& in, int dim, const View& index,
                      const char* operation) = 0;
  /// The adjoint of `gather`, for reals: `out` is zeros plus each element of `in` at its index.
  virtual void scatter_add(const View& out, const View& in, int dim, const View& index,
                           const char* operation) = 0;
  /// Changes `out` in place, for any type: each element of `in` replaces the one at its index, or
  /// with `accumulates` is added to it. That happens in their order along `dim`.
  virtual void put(const View& out, const View& in, int dim, const View& index, bool accumulates,
                   const char* operation) = 0;
  /// Computes `out = outer * size + index`, where a negative index counts from `size`, and an
  /// absent `outer` is 0. All are int64_t of one shape. After a fault the element is negative.
  virtual void flat_index(const View& out, const View* outer, const View& index, std::int64_t size,
                          const char* operation) = 0;
  /// Writes the coordinates of the true elements of `mask`, in order, to `out`, which is int64_t
  /// [count, dims]. Both are row-major and not empty, and the caller has counted those elements.
  virtual void nonzero(const View& out, const View& mask) = 0;

  /// Multiplies reals: row-major [B, M, N] = [B, M, K] x [B, K, N]. Each input matrix is row-major
  /// or column-major, with a leading dimension no less than its extent. Its batch stride may be
  /// anything, including 0. `out` is T or Wide<T>, and the bias has the type of `out`.
  virtual void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) = 0;

  // Images are [N, C, H, W] and weights [K, C / groups, R, S], all dense and channels-last. For
  // volumes, all three have a depth before the height.
  virtual void conv_forward(const View& y, const View& x, const View& weight,
                            const ConvGeometry& geometry, const Epilogue& epilogue) = 0;
  virtual void conv_backward_data(const View& dx, const View& dy, const View& weight,
                                  const ConvGeometry& geometry) = 0;
  virtual void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                                    const ConvGeometry& geometry) = 0;

  /// Writes the maximum of each window to `y`, and its position to `winners`, which is laid out
  /// like `y`. A position is `row * kernel.width + column` within the window: a uint8_t for windows
  /// of up to 256 elements, and otherwise an int64_t. NaN wins, and then the first maximum.
  virtual void max_pool(const View& y, const View& winners, const View& x,
                        const PoolGeometry& geometry) = 0;
  virtual void max_pool_backward(const View& dx, const View& dy, const View& winners,
                                 const PoolGeometry& geometry) = 0;
  /// Reads `x` at the positions in `winners`. This is the adjoint of `max_pool_backward`.
  virtual void max_pool_select(const View& y, const View& x, const View& winners,
                               const PoolGeometry& geometry) = 0;

  /// Computes `out = rows x in x transposed columns` for each plane of real [N, C, H, W]. `out` is
  /// dense, and is channels-last or row-major. `in` has stride 1 along the same dimension, and
  /// repeats no element.
  virtual void resample(const View& out, const View& in, const Band& rows, const Band& columns) = 0;
  /// Reads `x` [N, C, pixels] at the points of `grid` [N, points, axes], into `y` [N, C, points].
  /// All hold float or all double, and all but the grid are row-major.
  virtual void grid_sample(const View& y, const View& x, const View& grid,
                           const GridSampling& sampling) = 0;
  /// Writes those of the two gradients that are not null. Only `dgrid` needs `x`, and may have any
  /// strides.
  virtual void grid_sample_backward(const View* dx, const View* dgrid, const View& dy,
                                    const View* x, const View& grid,
                                    const GridSampling& sampling) = 0;
  /// An element of `x`, which is dense and holds float or double, is a fault unless it is in [0,
  /// 1].
  virtual void check_probabilities(const View& x) = 0;

  /// The next four kernels are batch norm's. This one writes the C means of `x`, its C sums of
  /// squared deviations and its number of rows to row `part` of `moments`. It zeroes the other
  /// rows, so that an all-reduce gathers the rows of all replicas. It must stay accurate when a
  /// mean is far larger than its deviation.
  virtual void norm_moments(const View& moments, int part, const View& x) = 0;
  /// Normalises into `y`. `statistics` gets [2C + 1] values for backward: the means, each channel's
  /// 1 / sqrt(variance + eps), and the number of rows in all parts together.
  virtual void norm_forward(const View& y, const View& statistics, const NormForward& in) = 0;
  /// `sums` gets [2C] of Wide<T>: each channel's sum of the gradient, then of the gradient times
  /// the normalised input. `dbias` and `dweight`, of Wide<T>, get the same two halves.
  virtual void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                                  const NormBackward& in) = 0;
  /// Writes the gradients of the input and of the residual. `sums` have been all-reduced over all
  /// parts, and are null if forward used the running statistics. `dx` may be the memory of
  /// `in.grad`.
  virtual void norm_backward(const View& dx, const View* dresidual, const View* sums,
                             const NormBackward& in) = 0;

  /// Fills `rows`, which is row-major [2, N] of Wide<T>, with each sample's weighted loss and then
  /// its weight in the mean. Both are 0 for an ignored label. A label that is out of range gets a
  /// loss of NaN. `statistics`, of the same shape and type, gets what backward needs: each row's
  /// greatest logit, and then the sum of its weighted targets over that of exp(logit - greatest).
  virtual void cross_entropy(const View& rows, const View& statistics, const CrossEntropy& in) = 0;
  /// `grad` is [N] of Wide<T>, and often broadcast. The rows of ignored labels get exact zeros,
  /// whatever `grad` holds. A label that is out of range is a fault here too.
  virtual void cross_entropy_backward(const View& dlogits, const View& grad, const View& statistics,
                                      const CrossEntropy& in) = 0;

  /// Writes the sum of the squares of all the list's elements to the one double of `out`. The
  /// squares are double too.
  virtual void sum_squares(const View& out, const TensorList& list) = 0;
  /// Multiplies the list's elements by `math::clip_factor`, rounded to their type. `norm` is one
  /// double.
  virtual void clip(const TensorList& list, const View& norm, double max_norm) = 0;
  /// Multiplies the list's elements by the one double of `factor`, rounded to their type.
  virtual void scale(const TensorList& list, const View& factor) = 0;

  /// Raises each entry's `steps` and applies the rule's functor from math/update.hpp, unless
  /// `skip_flag` points to a float on the device that is not zero.
  virtual void update(DType dtype, const UpdateRule& rule, std::span<const UpdateEntry> entries,
                      const float* skip_flag) = 0;

 private:
  FusedKernels* fused_ = nullptr;
  FusedKernels declining_;
};

}  // namespace lockstep::detail
