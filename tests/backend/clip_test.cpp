#include <doctest.h>

#include <cmath>
#include <vector>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"
#include "lockstep/backend/tensor_table.hpp"

namespace lockstep::test::clip_test {

using namespace arrays;

LOCKSTEP_KERNEL_TEST("the clipping kernels take lists of any sizes, types and alignments") {
  constexpr Index chunk = TensorList::chunk_size;
  std::vector<Values> values;
  std::vector<Array> arrays;
  long double total = 0;
  for (const Index count : {Index{0}, Index{1}, chunk, Index{0}, 2 * chunk + 5, Index{4099},
                            chunk + 1, Index{7}, Index{0}}) {
    const auto number = static_cast<unsigned>(arrays.size());
    const DType dtype = number % 3 == 0 ? DType::float64 : DType::float32;
    values.push_back(sample(count, dtype, number));
    arrays.push_back(input(values.back(), count, dtype, Layout::row_major, number % 2));
    for (const double value : values.back()) total += value * value;
  }
  const TensorTable table(arrays, device());
  const Array square = output({}, DType::float64);
  queue().sum_squares(square, table.list());
  check_close(square, {static_cast<double>(total)});

  queue().clip(table.list(), input({4}, {}, DType::float64), 5);
  queue().clip(table.list(), input({4}, {}, DType::float64), 1);
  queue().scale(table.list(), input({-8}, {}, DType::float64));
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    INFO("array ", i);
    const DType dtype = arrays[i].dtype;
    for (double& value : values[i]) {
      value = -8 * rounded(value * rounded(1 / (4 + 1e-6), dtype), dtype);
    }
    check_equal(arrays[i], values[i]);
  }
}

}  // namespace lockstep::test::clip_test
