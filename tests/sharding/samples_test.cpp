#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "sharding/support.hpp"

// Vectors as arguments: a list of samples, or with `along` a list of whole-batch tensors.
namespace lockstep::test::ops::sharding::samples {

using List = std::vector<Real>;
using V = const List&;
using ListFunction = std::function<Real(const Net&, const List&)>;

/// Samples of 2, 1, 3 and 2 rows.
List ragged() { return split(scattered({8, 2}), {2, 1, 3, 2}); }

Real run_list(int devices, const ListFunction& f, const List& list) {
  return DataParallel(Net{}, {.devices = replicas(devices)}).run(f, list);
}

void check_list(const ListFunction& f, const List& list = unbind(scattered({4, 2}))) {
  const Real expected = f(Net{}, list);
  for (const int devices : device_counts) {
    INFO(devices, " devices");
    CHECK(messages_from([&] {
            check_values(run_list(devices, f, list), expected.shape(), expected.to_vector());
          }) == "");
  }
}

void check_list_says(const ListFunction& f, const std::string& phrase) {
  for (const int devices : device_counts) {
    INFO(devices, " devices");
    check_mentions(messages_from([&] { run_list(devices, f, unbind(scattered({4, 2}))); }), phrase);
  }
}

Real total_of(V list, Real total) {
  for (const Real& sample : list) total += sum(square(sample));
  return total;
}

TEST_CASE("a shard's samples, joined in order, are rows") {
  check_list([](N, V v) { return stack(v, 0); });
  check_list([](N, V v) { return stack(v, 1); });
  check_list([](N, V v) { return stack(v) - batch_mean(stack(v), {0}); });
  check_list([](N, V v) { return along(0, stack(v)); });
  check_list([](N net, V v) { return batch_mean(cat(v) * net.w, {0}); }, ragged());
  check_list([](N, V v) { return stack(unbind(tanh(stack(v)))); });
  check_list(
      [](N, V v) {
        std::vector<std::int64_t> lengths;
        for (const Real& sample : v) lengths.push_back(sample.size(0));
        List pooled;
        for (const Real& piece : split(tanh(cat(v)), lengths)) pooled.push_back(mean(piece, 0));
        return stack(pooled);
      },
      ragged());
}

TEST_CASE("mixing a shard's samples is refused or warned of") {
  for (const int devices : device_counts) {
    DataParallel net(Net{}, {.devices = replicas(devices)});
    const auto check = [&](Real (*f)(X, V), const char* phrase) {
      check_error(
          [&] { net.run([f](N, X x, V v) { return f(x, v); }, column(), unbind(column())); },
          {phrase});
    };
    check([](X x, V v) { return x - mean(stack(v, 0)); }, "batch_mean");
    check([](X x, V v) { return x / sum(cat(v, 0)); }, "batch_sum");
    check([](X x, V v) { return x - v.front(); }, "one sample's");
    check([](X, V v) { return v.back(); }, "stack all the samples");
  }
  check_list_says([](N, V v) { return batch_sum(mean(stack(v))); }, "batch_mean");
  check_mentions(
      messages_from([] { run_list(2, [](N, V v) { return batch_sum(v.front()); }, ragged()); }),
      "may leave out other samples");
}

TEST_CASE("a loop over the samples may add up their terms, and nothing else") {
  check_list([](N, V v) { return batch_sum(total_of(v, zeros_beside(v[0]))); }, ragged());
  check_list_says([](N, V v) { return batch_mean(total_of(v, zeros_beside(v[0]))); }, "averaged");
  check_list([](N net, V v) {
    Real total = zeros_beside(v[0]);
    for (const Real& sample : v) total += 1 - sum(square(sample - net.w));
    return batch_sum(total) / 4 + sum(net.w);
  });
  check_list_says([](N, V v) { return batch_sum(total_of(v, ones_beside(v[0]))); },
                  "once for each");
  check_list_says(
      [](N net, V v) { return batch_sum(total_of(v, zeros_beside(v[0])) + sum(net.w)); }, "sum");
  check_list_says(
      [](N, V v) {
        Real total = zeros_beside(v[0]);
        for (const Real& sample : v) total += mse_loss(sample, 0 * sample);
        return total;
      },
      "Reduction::sum");
  check_list([](N, V v) {
    Real total = zeros_beside(v[0]);
    for (const Real& sample : v) total += mse_loss(sample, 0 * sample, {Reduction::sum}) / 2;
    return batch_sum(total);
  });
  check_list_says([](N, V v) { return batch_sum(dropout(v[0])); }, "stack all the samples first");
}

TEST_CASE("samples that are written at their own positions make rows") {
  const auto padded = [](V v) {
    const Real batch = zeros_beside(v[0], {std::ssize(v), 3, 2});
    for (int i = 0; i < std::ssize(v); ++i) {
      narrow(select(batch, 0, i), 0, 0, v[i].size(0)).copy_(v[i]);
    }
    return batch;
  };
  check_list([&](N, V v) { return padded(v); }, ragged());
  check_list([&](N, V v) { return padded(v) - batch_mean(padded(v), {0}); }, ragged());
  check_list_says(
      [](N, V v) {
        const Real batch = zeros_beside(v[0], {std::ssize(v), 2});
        for (int i = 0; i < std::ssize(v); ++i) select(batch, 0, i).copy_(v[i]);
        return batch - mean(batch, 0);
      },
      "batch_mean");
}

TEST_CASE("a program that knows more of its joined samples than the rules do is believed") {
  // Each sample's rows are summed by a matrix, and each row gains its sample's first.
  const auto by_sample = [](V v, bool pools) {
    const Real rows = cat(v);
    Values matrix(v.size() * rows.size(0));
    std::vector<std::int64_t> firsts;
    for (std::size_t i = 0; i < v.size(); ++i) {
      const auto first = std::ssize(firsts);
      std::fill_n(&matrix[i * rows.size(0) + first], v[i].size(0), 1);
      firsts.insert(firsts.end(), v[i].size(0), first);
    }
    const Device place = rows.device();
    return pools ? matmul(tensor<double>(matrix, {std::ssize(v), rows.size(0)}, place), rows)
                 : along(0, rows + index_select(rows, 0, tensor<std::int64_t>(firsts, place)));
  };
  check_list([&](N, V v) { return batch_mean(by_sample(v, true)); },
             split(scattered({14, 2}), {5, 3, 4, 2}));
  check_list([&](N, V v) { return by_sample(v, false); }, ragged());
  check_list(
      [](N, V v) {
        const Real rows = cat(v);
        List pooled;
        std::int64_t start = 0;
        for (const Real& sample : v) {
          const Real own =
              narrow(rows, 0, std::exchange(start, start + sample.size(0)), sample.size(0));
          pooled.push_back(cat({sum(own, 0), mean(own, 0)}));
        }
        return stack(pooled);
      },
      ragged());
}

TEST_CASE("samples that are mixed, or picked by their place in a shard, are warned of") {
  DataParallel net(Net{}, {.devices = replicas(2)});
  const auto softened = [](N, V v) { return unbind(softmax(stack(v), 0)); };
  check_mentions(messages_from([&] { net.run(softened, unbind(column())); }), "softmax");
  const auto without_first = [](N, V v) {
    Real rows = stack(v);
    select(rows, 0, 0).fill_(0);
    return rows;
  };
  check_mentions(messages_from([&] { net.run(without_first, unbind(column())); }),
                 "by their position");
}

TEST_CASE("a write to the samples leaves the caller's tensor an ordinary one") {
  const Real data = column();
  DataParallel net(Net{}, {.devices = replicas(2)});
  net.run(
      [](N, V v) {
        for (const Real& sample : v) sample.mul_(2);
      },
      unbind(data));
  check_like_one_device([&](N, X x) { return x * sum(data.to(x.device())); });
  CHECK(sum(data).item() == 20);
}

TEST_CASE("along splits every tensor of a vector, and whole none") {
  using Cache = std::vector<std::pair<Real, Real>>;
  Cache cache;
  for (int layer = 0; layer < 4; ++layer) cache.emplace_back(column() * layer, column());
  const auto attend = [](N, X x, const Cache& layers, V scales) {
    Real total = x;
    for (const auto& [keys, values] : layers) total = total + keys * values;
    return total * scales.back();
  };
  const List scales{ones_beside(column()), 2 * ones_beside(column())};
  for (const int devices : device_counts) {
    DataParallel net(Net{}, {.devices = replicas(devices)});
    // Each row gives 2 (x + 6 x x).
    check_values(net.run(attend, column(), along(0, cache), whole(scales)), {4, 1},
                 {14, 52, 114, 200});
    check_values(net.run(attend, column(), along(0, Cache{}), whole(scales)), {4, 1}, {2, 4, 6, 8});
    const List kept = net.run([](N, V v) { return v; }, along(1, List{scattered({3, 5})}));
    CHECK(kept.at(0).to_vector() == scattered({3, 5}).to_vector());
    check_error([&] { net.run([](N, X, V) {}, column(), scales); }, {"along(d, vector)"});
  }
}

struct Counter {
  template <class... Arguments>
  std::int64_t forward(const Arguments&... /*arguments*/) const {
    return batch_size();
  }
  LOCKSTEP_MODULE()
};

TEST_CASE("a bare module finds the batch size that a wrapper finds") {
  const auto check = [](const auto&... arguments) {
    CHECK(Counter{}(arguments...) == 4);
    CHECK(DataParallel(Counter{}, {.devices = replicas(3)})(arguments...) == 4);
  };
  const Real x = column();
  check(along(0, std::vector{std::pair(x, x)}));
  check(along(1, std::vector{List{scattered({3, 4})}}));
  check(whole(std::vector{std::pair(x, x)}), x);
  check(List{}, x);
  check(std::array{x, x});
  check(std::pair(2.0, std::optional(x)));
  check(std::vector(4, std::pair(scattered({2}), 1)));
  CHECK(Counter{}(List{}) == 0);
}

TEST_CASE("a returned vector of constants is not joined in silence") {
  DataParallel net(Net{}, {.devices = replicas(2)});
  const auto two = [](X x) { return List{ones_beside(x), batch_sum(x) * ones_beside(x)}; };
  check_mentions(messages_from([&] { net.run([&](N, X x) { return two(x); }, column()); }),
                 "whole(vector)");
  const List once = net.run([&](N, X x) { return whole(two(x)); }, column());
  REQUIRE(once.size() == 2);
  CHECK(once[1].item() == 10);
}

}  // namespace lockstep::test::ops::sharding::samples
