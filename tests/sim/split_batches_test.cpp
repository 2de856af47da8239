#include "lockstep/backend/cuda/conv_split.hpp"
#include "sim/gpus.hpp"
#include "sim/simulator/choices.hpp"

// Convolutions that are too large for one call of cuDNN, with the limit lowered.
namespace lockstep::test::split_batches_test {

using namespace arrays;

class [[nodiscard]] WithLimit {
 public:
  explicit WithLimit(Index elements)
      : before_(detail::cuda::most_conv_elements().exchange(elements)) {}
  WithLimit(const WithLimit&) = delete;
  WithLimit& operator=(const WithLimit&) = delete;
  ~WithLimit() { detail::cuda::most_conv_elements() = before_; }

 private:
  Index before_;
};

Array images(const Values& values, const Shape& shape, DType dtype) {
  return input(values, shape, dtype, Layout::channels_last);
}

TEST_CASE("a batch in pieces gives the whole batch's result and gradients") {
  // Five images of one pixel, from one channel to three, so that the output is what is too large.
  const Shape in{5, 1, 1, 1};
  const Shape out{5, 3, 1, 1};
  const std::pair<Index, std::size_t> limits_and_pieces[] = {{15, 1}, {14, 2}, {6, 3}, {2, 5}};
  for (const DType dtype : real_types) {
    for (const auto& limit_and_pieces : limits_and_pieces) {
      INFO(dtype, ", limit ", limit_and_pieces.first);
      const WithLimit limit(limit_and_pieces.first);
      const Array x = images({1, 2, 3, 4, 5}, in, dtype);
      const Array weight = images({1, -1, 2}, {3, 1, 1, 1}, dtype);
      const Array bias = input({0, 3, 1}, 3, dtype);
      const Array y = images({}, out, dtype);
      const Array dx = images({}, in, dtype);
      const Array dweight = images({}, weight.shape, dtype);
      const Values result{1, 2, 3, 2, 1, 5, 3, 0, 7, 4, 0, 9, 5, 0, 11};
      const Array dy = images(result, out, dtype);
      const auto runs = sim::engines_run_by([&] {
        queue().conv_forward(y, x, weight, {}, {&bias, true});
        queue().conv_backward_data(dx, dy, weight, {});
        queue().conv_backward_filter(dweight, dy, x, {});
      });
      CHECK(runs.size() == 3 * limit_and_pieces.second);
      check_equal(y, result);
      check_equal(dx, {5, 11, 17, 22, 27});
      check_equal(dweight, {55, 4, 125});
    }
  }
}

TEST_CASE("the pieces of a bfloat16 weight's gradient are summed in float") {
  // In bfloat16, 256 + 1 is 256.
  const WithLimit limit(1);
  const Shape shape{5, 1, 1, 1};
  const Array dweight = images({}, {1, 1, 1, 1}, DType::bfloat16);
  queue().conv_backward_filter(dweight, images({256, 1, 1, 1, 1}, shape, DType::bfloat16),
                               images(Values(5, 1), shape, DType::bfloat16), {});
  check_equal(dweight, {260});
}

}  // namespace lockstep::test::split_batches_test
