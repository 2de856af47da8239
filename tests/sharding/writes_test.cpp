#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding {

/// Zeros with `x`, which is [rows, 1], written to their first column.
Real with_first_column(X x) {
  Real table = zeros_beside(x, {x.size(0), 2});
  narrow(table, 1, 0, 1).copy_(x);
  return table;
}

TEST_CASE("rows that are written through a view reach its base") {
  check_like_one_device([](N, X x) { return with_first_column(x); }, column());
  check_like_one_device([](N, X x) { return x - batch_mean(with_first_column(x)); }, column());
  check_refused([](N, X x) { return x - mean(narrow(with_first_column(x), 1, 0, 1)); },
                "batch_mean", column());
  check_like_one_device([](N, X x) {
    const Real table = zeros_beside(x, {5, x.size(0)});
    select(table, 0, 3).add_(sum(x, {1, 2}));
    return table;
  });
  check_like_one_device([](N, X x) {
    const Real flat = empty<double>({x.numel()}, x.device());
    reshape(flat, x.shape()).copy_(x);
    return flat;
  });
}

TEST_CASE("a write reaches the views that were made before it") {
  for (const bool records : {true, false}) {
    const detail::Scoped mode(detail::modes().record_graph, records);
    const auto earlier_view = [](X x) {
      const Real table = zeros_beside(x, x.shape());
      Real view = transpose(table.detach(), 0, 2);
      table.copy_(x);
      return view;
    };
    check_like_one_device([&](N, X x) { return earlier_view(x); });
    check_refused([&](N, X x) { return x * sum(earlier_view(x)); }, "batch_sum");
    check_refused(
        [](N, X x) {
          const Real total = zeros_beside(x, {5});
          const Real first = select(total, 0, 0);
          total.add_(sum(x));
          return x * first;
        },
        "batch_sum");
  }
}

TEST_CASE("zeros stop being neutral when a view of them is written") {
  check_says(
      [](N, X x) {
        const Real total = zeros_beside(x, {5});
        select(total, 0, 0).fill_(1);
        return batch_sum(total + sum(x), {});
      },
      "once for each");
  check_refused(
      [](N net, X x) {
        const Real total = zeros_like(Real(net.w));
        select(total, 1, 0).fill_(1);
        return batch_sum(total + sum(x), {});
      },
      "before add");
}

TEST_CASE("a write through a view that is marked as rows reaches the base too") {
  check_refused(
      [](N, X x) {
        const Real copy = zeros_beside(x, x.shape());
        along(0, copy).copy_(x);
        return x - mean(copy);
      },
      "batch_mean");
}

TEST_CASE("where a constant was written is one of its host values") {
  check_says(
      [](N, X x) {
        Real marks = zeros_beside(x, {5});
        select(marks, 0, batch_offset()).fill_(1);
        return marks;
      },
      "host values that differ");
}

TEST_CASE("two batches may be written to the halves of one tensor") {
  check_like_one_device([](N, X x) {
    const std::int64_t rows = x.size(0);
    const Real both = zeros_beside(x, {2 * rows, 2, 3});
    narrow(both, 0, 0, rows).copy_(x);
    narrow(both, 0, rows, rows).copy_(x * x);
    return batch_mean(along(0, both));
  });
}

TEST_CASE("rows written to a part of a dimension mix it") {
  check_refused(
      [](N, X x) {
        const Real longer = zeros_beside(x, {x.size(0) + 5, 1});
        narrow(longer, 0, 0, x.size(0)).copy_(x);
        return x * sum(longer);
      },
      "depends on how the batch is split", column());
}

}  // namespace lockstep::test::ops::sharding
