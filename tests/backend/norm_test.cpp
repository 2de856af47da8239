#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::norm_test {

using namespace arrays;

constexpr double eps = 1e-3;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The means, the sums of squared deviations and the number of rows.
Values moments_of(const Values& x, Index channels) {
  const Index rows = static_cast<Index>(x.size()) / channels;
  std::vector<long double> moments(2 * channels);
  for (Index i = 0; i < rows * channels; ++i) moments[i % channels] += x[i] / (1.0L * rows);
  for (Index i = 0; i < rows * channels; ++i) {
    const long double deviation = x[i] - moments[i % channels];
    moments[channels + i % channels] += deviation * deviation;
  }
  return joined({moments.begin(), moments.end()}, {static_cast<double>(rows)});
}

const Shape shapes[] = {{2, 1}, {7, 3}, {5, 16}, {9, 37}, {301, 8}, {3, 300}};

LOCKSTEP_KERNEL_TEST("norm_moments writes its own part and zeros the others") {
  for (const DType dtype : real_types) {
    for (const Shape& shape :
         {Shape{1, 4}, Shape{0, 4}, Shape{9, 37}, Shape{1031, 8}, Shape{3, 300}}) {
      for (const Index shift : {0, 1}) {
        INFO(dtype, " ", shape, " shift ", shift);
        const Values x = sample(shape, dtype, 1);
        const Values zeros(2 * shape[1] + 1);
        const Array moments = output({3, 2 * shape[1] + 1}, wide(dtype));
        queue().norm_moments(moments, 1, input(x, shape, dtype, Layout::row_major, shift));
        check_close(moments, joined(joined(zeros, moments_of(x, shape[1])), zeros), 1);
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("norm_moments stays accurate when the mean dwarfs the deviation") {
  const Shape shape{1031, 4};
  Values x = sample(shape, DType::float32, 1);
  for (double& value : x) value = rounded(value + 10'000, DType::float32);
  const Array moments = output({1, 9}, DType::float32);
  queue().norm_moments(moments, 0, input(x, shape, DType::float32));
  // Summing plain squares in float would be wrong by several times the result.
  check_within(read(moments), moments_of(x, 4), 1e-3, 0);
}

struct Options {
  bool training = true;
  bool affine = true;
  bool fused = false;  ///< With a residual and a ReLU.
  Index shift = 0;
};

/// One shard of a batch, whose other shards are an empty one and `other_rows` more rows.
class Layer {
 public:
  Layer(const Shape& shape, DType dtype, const Options& options)
      : shape_(shape), channels_(shape[1]), dtype_(dtype), options_(options) {
    for (double& variance : running_var_) variance = rounded(variance + 3, wide(dtype));
    const Values all = moments_of(joined(other_, x_), channels_);
    for (Index c = 0; c < channels_; ++c) {
      mean_.push_back(options.training ? all[c] : running_mean_[c]);
      variance_.push_back(options.training ? all[channels_ + c] / rows_ : running_var_[c]);
      inverse_.push_back(1 / std::sqrt(variance_[c] + eps));
    }
    for (Index i = 0; i < shape.numel(); ++i) {
      const double plain = normalised(i) * weight(i) + (options.affine ? bias_[i % channels_] : 0);
      y_.push_back(options.fused ? std::max(plain + residual_[i], 0.0) : plain);
    }
  }

  void check_forward() const {
    const Values parts = joined(joined(moments_of({}, channels_), moments_of(other_, channels_)),
                                moments_of(x_, channels_));
    const Array moments = input(parts, {3, 2 * channels_ + 1}, wide(dtype_));
    const Array x = matrix(x_);
    const Array residual = matrix(residual_);
    const Array weight = vector(weight_, dtype_);
    const Array bias = vector(bias_, dtype_);
    const Array running_mean = vector(running_mean_, wide(dtype_));
    const Array running_var = vector(running_var_, wide(dtype_));
    const Array seen = input({4}, {}, DType::int64);
    const Array y = matrix({});
    const Array statistics = output(2 * channels_ + 1, wide(dtype_));
    queue().norm_forward(y, statistics,
                         {&x, when(options_.training, moments), when(options_.affine, weight),
                          when(options_.affine, bias), when(options_.fused, residual),
                          options_.fused, eps, 0.25, &running_mean, &running_var, &seen});
    check_close(y, y_, is_reduced_precision(dtype_) ? 0.01 : 2);
    Values written = read(statistics);
    if (!options_.training) written.back() = rows_;
    check_within(written, all_statistics(), tolerance(wide(dtype_)), 1);

    Values means = running_mean_;
    Values variances = running_var_;
    for (Index c = 0; options_.training && c < channels_; ++c) {
      means[c] += 0.25 * (mean_[c] - means[c]);
      variances[c] += 0.25 * (variance_[c] * rows_ / (rows_ - 1) - variances[c]);
    }
    check_close(running_mean, means, 1);
    check_close(running_var, variances);
    check_equal(seen, {options_.training ? 5.0 : 4.0});
  }

  void check_backward() const {
    const Values dy = sample(shape_, dtype_, 8);
    Values gated = dy;
    Values dbias(channels_);
    Values dweight(channels_);
    for (Index i = 0; i < shape_.numel(); ++i) {
      if (options_.fused && y_[i] <= 0) gated[i] = 0;
      dbias[i % channels_] += gated[i];
      dweight[i % channels_] += gated[i] * normalised(i);
    }
    Values dx;
    for (Index i = 0; i < shape_.numel(); ++i) {
      const Index c = i % channels_;
      const double through_statistics = (dbias[c] + normalised(i) * dweight[c]) / rows_;
      dx.push_back((gated[i] - (options_.training ? through_statistics : 0)) * weight(i) *
                   inverse_[c]);
    }

    const Array grad = matrix(dy);
    const Array x = matrix(x_);
    const Array y = matrix(y_);
    const Array weight = vector(weight_, dtype_);
    const Array statistics = input(all_statistics(), 2 * channels_ + 1, wide(dtype_));
    const NormBackward in{&grad, &x, when(options_.fused, y), &statistics,
                          when(options_.affine, weight)};
    const Array sums = output(2 * channels_, wide(dtype_));
    const Array dweight_out = vector({}, wide(dtype_));
    const Array dbias_out = vector({}, wide(dtype_));
    queue().norm_backward_sums(sums, when(options_.affine, dweight_out),
                               when(options_.affine, dbias_out), in);
    check_close(sums, joined(dbias, dweight), 2 * std::sqrt(rows_));
    if (options_.affine) check_equal(sums, joined(read(dbias_out), read(dweight_out)));

    const Array dx_out = matrix({});
    const Array dresidual = matrix({});
    queue().norm_backward(dx_out, when(options_.fused, dresidual), when(options_.training, sums),
                          in);
    check_close(dx_out, dx, is_reduced_precision(dtype_) ? 0.01 : 4);
    if (options_.fused) check_equal(dresidual, gated);
    queue().norm_backward(*in.grad, when(options_.fused, dresidual), when(options_.training, sums),
                          in);
    check_close(grad, dx, is_reduced_precision(dtype_) ? 0.01 : 4);
    if (options_.fused) check_equal(dresidual, gated);
  }

 private:
  static constexpr Index other_rows = 5;

  static const View* when(bool present, const Array& array) { return present ? &array : nullptr; }
  Array matrix(const Values& values) const {
    return input(values, shape_, dtype_, Layout::row_major, options_.shift);
  }
  Array vector(const Values& values, DType dtype) const {
    return input(values, channels_, dtype, Layout::row_major, options_.shift);
  }
  double weight(Index i) const { return options_.affine ? weight_[i % channels_] : 1; }
  double normalised(Index i) const {
    return (x_[i] - mean_[i % channels_]) * inverse_[i % channels_];
  }
  Values all_statistics() const { return joined(joined(mean_, inverse_), {rows_}); }

  Shape shape_;
  Index channels_;
  DType dtype_;
  Options options_;
  double rows_ = static_cast<double>(shape_[0] + other_rows);
  Values x_ = sample(shape_, dtype_, 1);
  Values other_ = sample({other_rows, channels_}, dtype_, 2);
  Values residual_ = sample(shape_, dtype_, 3);
  Values weight_ = sample(channels_, dtype_, 4);
  Values bias_ = sample(channels_, dtype_, 5);
  Values running_mean_ = sample(channels_, dtype_, 6);
  Values running_var_ = sample(channels_, dtype_, 7);
  Values mean_, variance_, inverse_, y_;
};

void check_layer(const Shape& shape, DType dtype, const Options& options) {
  INFO(dtype, " ", shape, " training ", options.training, " affine ", options.affine, " fused ",
       options.fused, " shift ", options.shift);
  const Layer layer(shape, dtype, options);
  layer.check_forward();
  layer.check_backward();
}

LOCKSTEP_KERNEL_TEST(
    "batch norm and its gradient match plain loops for any number of rows and channels") {
  for (const DType dtype : real_types) {
    for (const Shape& shape : shapes) check_layer(shape, dtype, {.fused = shape[1] % 2 == 0});
    check_layer({5, 16}, dtype, {.fused = true, .shift = 1});
  }
}

LOCKSTEP_KERNEL_TEST(
    "batch norm takes every mix of running statistics, weights, residual and ReLU") {
  for (int mix = 0; mix < 8; ++mix) {
    for (const Shape& shape : {Shape{6, 5}, Shape{6, 32}}) {
      check_layer(shape, DType::float32, {mix % 2 == 1, mix / 2 % 2 == 1, mix / 4 == 1});
    }
  }
}

LOCKSTEP_KERNEL_TEST("a shard without rows still updates the running statistics, and adds zeros") {
  check_layer({0, 4}, DType::float32, {});
}

LOCKSTEP_KERNEL_TEST("a batch of one row leaves the running statistics as they are") {
  const Array x = input({3}, {1, 1}, DType::float32);
  const Array moments = input({3, 0, 1}, {1, 3}, DType::float32);
  const Array mean = input({5}, 1, DType::float32);
  const Array variance = input({7}, 1, DType::float32);
  const Array y = output({1, 1}, DType::float32);
  queue().norm_forward(y, output(3, DType::float32),
                       {.x = &x,
                        .moments = &moments,
                        .eps = eps,
                        .momentum = 0.5,
                        .running_mean = &mean,
                        .running_var = &variance});
  check_equal(y, {0});
  check_equal(mean, {5});
  check_equal(variance, {7});
}

}  // namespace lockstep::test::norm_test
