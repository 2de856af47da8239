#include <doctest.h>

#include <algorithm>
#include <numeric>

#include "backend/arrays.hpp"
#include "support/errors.hpp"

namespace lockstep::test::indexing_test {

using namespace arrays;

void check_top(DType dtype, const Shape& shape, int dim, Index k, Layout layout) {
  const Values values = sample(shape, dtype, 1);
  const Shape strides = row_major_strides(shape);
  const Array in = input(values, shape, dtype, layout);
  Shape kept = shape;
  kept[dim] = k;
  for (const bool greatest : {true, false}) {
    INFO(dtype, " ", shape, " dim ", dim, " k ", k, " layout ", layout, " greatest ", greatest);
    Values expected;
    for_each_element(kept, [&](Index, Shape at) {
      const Index rank = std::exchange(at[dim], 0);
      const double* line = &values[offset_of(at, strides)];
      std::vector<Index> order(shape[dim]);
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](Index i, Index j) {
        const double lead = line[i * strides[dim]] - line[j * strides[dim]];
        return lead == 0 ? i < j : (lead > 0) == greatest;
      });
      expected.push_back(static_cast<double>(order[rank]));
    });
    const Array out = output(kept, DType::int64);
    queue().top_indices(out, in, dim, greatest, k == 1);
    check_equal(out, expected);
  }
}

TEST_CASE("top_indices ranks along any dimension, and the first of equals comes first") {
  for (const DType dtype : all_types) {
    check_top(dtype, {2, 9}, 1, 1, Layout::row_major);
    check_top(dtype, {2, 9}, 1, 9, Layout::row_major);
  }
  for (const Layout layout : strided_layouts) {
    for (int dim = 0; dim < 3; ++dim) check_top(DType::float32, {3, 4, 5}, dim, 2, layout);
  }
  check_top(DType::int64, {2, 1031}, 1, 1, Layout::row_major);
  check_top(DType::float32, {1031}, 0, 3, Layout::gapped);
  check_top(DType::float32, {0, 4}, 1, 2, Layout::row_major);
  check_top(DType::float32, {2, 4}, 1, 0, Layout::row_major);
}

TEST_CASE("top_indices takes NaN as greatest, and as least too for argmin") {
  const Array in = input({1, nan, infinity, -infinity, nan}, 5, DType::float32);
  const auto top = [&](Index k, bool greatest, bool nan_wins) {
    const Array out = output(k, DType::int64);
    queue().top_indices(out, in, 0, greatest, nan_wins);
    return read(out);
  };
  CHECK(top(5, true, false) == Values{1, 4, 2, 0, 3});
  CHECK(top(5, false, false) == Values{3, 0, 2, 1, 4});
  CHECK(top(1, false, false) == Values{3});
  CHECK(top(1, false, true) == Values{1});
}

/// A table, and what is looked up in it along `dim` by indices of `index_shape`, broadcast.
struct Lookup {
  Shape table;
  Shape picked;
  Shape index_shape;
  int dim;

  Values indices() const {
    Values values = sample(index_shape, DType::float64, 2);
    for (double& value : values) value = std::floor((value + 2) / 4 * table[dim]);
    return values;
  }
  Array index() const {
    Array array = input(indices(), index_shape, DType::int64);
    expand_view(array, picked);
    return array;
  }
  /// The row-major place in the table of each element that is picked.
  std::vector<Index> places() const {
    const Values values = indices();
    const Shape strides = index().strides;
    std::vector<Index> result;
    for_each_element(picked, [&](Index, Shape at) {
      at[dim] = static_cast<Index>(values[offset_of(at, strides)]);
      result.push_back(offset_of(at, row_major_strides(table)));
    });
    return result;
  }
};

const Lookup lookups[] = {{{3, 4, 5}, {3, 6, 5}, {3, 6, 5}, 1}, {{3, 4}, {3, 1}, {3, 1}, 1},
                          {{5, 37}, {9, 37}, {9, 1}, 0},        {{3}, {531}, {531}, 0},
                          {{4, 3}, {0, 3}, {0, 1}, 0},          {{0, 3}, {0, 2}, {0, 2}, 1}};

TEST_CASE("gather picks elements of any type and layout") {
  for (const Lookup& lookup : lookups) {
    for (const DType dtype : all_types) {
      const Layout layout = strided_layouts[static_cast<int>(dtype) % 3];
      INFO(dtype, " ", lookup.table, " to ", lookup.picked, " layout ", layout);
      const Values table = sample(lookup.table, dtype, 1);
      Values expected;
      for (const Index place : lookup.places()) expected.push_back(table[place]);
      const Array out =
          output(lookup.picked, dtype, strided_layouts[static_cast<int>(dtype) / 2 % 3]);
      queue().gather(out, input(table, lookup.table, dtype, layout), lookup.dim, lookup.index(),
                     "gather");
      check_equal(out, expected);
    }
  }
}

TEST_CASE("scatter_add sums the terms with the same index, with the same bits every time") {
  for (const Lookup& lookup : lookups) {
    for (const DType dtype : real_types) {
      for (const Layout layout : strided_layouts) {
        INFO(dtype, " ", lookup.picked, " to ", lookup.table, " layout ", layout);
        const Values terms = sample(lookup.picked, dtype, 1);
        const std::vector<Index> places = lookup.places();
        Values expected(lookup.table.numel());
        for (std::size_t i = 0; i < terms.size(); ++i) expected[places[i]] += terms[i];
        const Array in = input(terms, lookup.picked, dtype, layout);
        const Array out = output(lookup.table, dtype, layout);
        queue().scatter_add(out, in, lookup.dim, lookup.index(), "gather");
        check_close(out, expected, is_reduced_precision(dtype) ? 0.01 : 10);
        const Values first = read(out);
        queue().scatter_add(out, in, lookup.dim, lookup.index(), "gather");
        check_equal(out, first);
      }
    }
  }
}

TEST_CASE("an index out of range is reported once, and no memory is touched for it") {
  const Array table = input({1, 2, 3}, 3, DType::float32);
  const Array picked = input({4, 5}, 2, DType::float32);
  for (const Index bad : {Index{3}, Index{-1}, Index{1} << 40}) {
    const Array index = input({0, static_cast<double>(bad)}, 2, DType::int64);
    const std::string seen = concat("index ", bad, " ");
    check_error(
        [&] {
          queue().gather(picked, table, 0, index, "index_select");
          queue().synchronize();
        },
        {"index_select", seen, "[0, 3)"});
    check_error(
        [&] {
          queue().scatter_add(table, picked, 0, index, "embedding");
          queue().synchronize();
        },
        {"embedding", seen, "[0, 3)"});
    CHECK_NOTHROW(queue().synchronize());
    read(table);
    read(picked);
  }
}

}  // namespace lockstep::test::indexing_test
