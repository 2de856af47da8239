#include "lockstep/core/shape.hpp"

#include <doctest.h>

#include <cstdint>
#include <vector>

#include "lockstep/core/view.hpp"
#include "support/errors.hpp"

namespace lockstep::test::shape_test {

using namespace detail;

TEST_CASE("a shape is made from a list, a vector or one integer") {
  CHECK(Shape(5) == Shape{5});
  CHECK(Shape(std::vector<int>{2, 3}) == Shape{2, 3});
  CHECK(Shape{2, 3} != Shape{2, 3, 1});
  CHECK(Shape{}.numel() == 1);
  CHECK(Shape{2, 0, 3}.numel() == 0);
  CHECK(concat(Shape{2, 3}, Shape{}, Pair(4)) == "[2, 3][](4, 4)");
}

TEST_CASE("a shape gains and loses dimensions, up to eight") {
  Shape shape{2, 4};
  shape.insert(1, 3);
  CHECK(shape == Shape{2, 3, 4});
  shape.erase(0);
  CHECK(shape == Shape{3, 4});
  check_error<ShapeError>([] { Shape::filled(9, 1); }, {"at most 8"});
}

TEST_CASE("dimensions count from either end") {
  CHECK(checked_dim("sum", -3, 3) == 0);
  CHECK(checked_dim("sum", 2, 3) == 2);
  check_error<ShapeError>([] { checked_dim("sum", 3, 3); }, {"sum", "from -3 to 2"});
  check_error<ShapeError>([] { checked_dim("sum", -4, 3); }, {"dimension -4"});
}

TEST_CASE("negative sizes and counts that overflow are refused") {
  constexpr std::int64_t huge = std::int64_t{1} << 32;
  check_error<ShapeError>([] { checked_numel("zeros", {2, -1}); }, {"zeros", "[2, -1]"});
  check_error<ShapeError>([] { checked_numel("zeros", {huge, huge}); }, {"2^59"});
  check_error<ShapeError>([] { checked_numel("zeros", {huge, 0, huge}); }, {"2^59"});
}

TEST_CASE("shapes broadcast from their last dimension") {
  CHECK(broadcast_shapes("add", {4, 1, 3}, {5, 1}) == Shape{4, 5, 3});
  CHECK(broadcast_shapes("add", {}, {2}) == Shape{2});
  CHECK(broadcast_shapes("add", {1, 3}, {0, 1}) == Shape{0, 3});
  check_error<ShapeError>([] { broadcast_shapes("add", {2, 3}, {2}); }, {"add", "[2, 3]", "[2]"});
}

TEST_CASE("a view knows its layout and its extent") {
  const Shape shape{2, 3, 4, 5};
  View view{nullptr, DType::float32, shape, channels_last_strides(shape)};
  CHECK(view.strides == Shape{60, 1, 15, 3});
  CHECK(memory_order(view) == Shape{0, 2, 3, 1});
  CHECK(is_dense(view));
  CHECK_FALSE(is_row_major(view));
  CHECK(extent_bytes(view) == 480);
  narrow_view(view, 1, 0, 2);
  CHECK_FALSE(is_dense(view));
  CHECK(dense_strides_like(view) == Shape{40, 1, 10, 2});
  CHECK(extent_bytes(view) == 476);
}

}  // namespace lockstep::test::shape_test
