#include "ops/support.hpp"

namespace lockstep::test::ops::subscript {

using namespace lockstep::indexing;

TEST_CASE("integers, slices, None and Ellipsis give views") {
  const Real x = counting({2, 3, 4});
  check_values(x[-1][1], {4}, {16, 17, 18, 19});
  check_values(x.index({0, Slice(-2, 9), None, Slice(1, None, 2)}), {2, 1, 2}, {5, 7, 9, 11});
  check_values(x.index({Ellipsis, 2, Slice(3, 1)}), {2, 0}, {});
  x.index({Ellipsis, Slice(None, None, 3)}) = 0;
  x[1][2] = x[0][1];
  x[1][2][1] += 30;
  check_values(x.index({Slice(), 2}), {2, 4}, {0, 9, 10, 0, 0, 35, 6, 0});
}

TEST_CASE("tensors of indices are broadcast, and come first if they lie apart") {
  const Real x = counting({2, 3, 4});
  const Labels two = labels({1, -2});
  check_values(x.index({Slice(), two, labels({0, 3})}), {2, 2}, {4, 7, 16, 19});
  check_values(x.index({two, Slice(), labels({3})}), {2, 3}, {15, 19, 23, 3, 7, 11});
  check_values(x.index({1, Slice(1), tensor<std::int64_t>({0})}), {2, 1}, {16, 20});
  check_values(x.index({x.index({Ellipsis, 0}) > 10, -1}), {3}, {15, 19, 23});
  check_values(nonzero(x > 10 && x < 13), {2, 3}, {0, 2, 3, 1, 0, 0});
  check_values(masked_select(x[0], reals({0, 0, 1, 0}) > 0), {3}, {2, 6, 10});
}

TEST_CASE("of values for one element the last stays, or all are added in order") {
  std::vector<std::int64_t> places(100);
  const Real terms = scattered({100});
  const Values given = terms.to_vector();
  Values last(8, 1);
  Values sums(8, 1);
  for (std::size_t i = 0; i < places.size(); ++i) {
    places[i] = static_cast<std::int64_t>(i * i % 7);
    last[places[i]] = given[i];
    sums[places[i]] += given[i];
  }
  const Labels index = labels(places);
  const Real x = ones<double>(8, device());
  check_values(scatter(x, 0, index, terms), {8}, last, 0);
  check_values(scatter_add(x, 0, index, terms), {8}, sums, 0);
  check_values(index_add(x, 0, index, terms), {8}, sums, 0);
  check_values(x.clone().index_put_({index}, terms), {8}, last, 0);
  check_values(x.index_put_({index}, terms, true), {8}, sums, 0);
  check_values(labels({5, 0}).scatter_add_(0, labels({1, 1, 0}), 2), {2}, {7, 4});
}

TEST_CASE("lookups and scatters have gradients") {
  const Labels index = labels({1, 0, 1, 1}, {2, 2});
  const Tensor<bool> mask = index > 0;
  check_gradients(
      [&](const Reals& in) {
        const Real x = square(in[0]);
        const Real y = square(in[1]);
        const Real both = x.index({index[1], Slice(None, None, 2)}) * sum(masked_select(y, mask));
        const Real put = x.clone().index_put_({index, index[0]}, y).index_put_({mask[0]}, 3);
        return both * sum(scatter(x, 1, index, y) * put) +
               scatter_add(y, 0, index, x) * index_add(y, 1, index[1], y, 0.5);
      },
      {scattered({2, 3}), scattered({2, 2}, 1)});
}

TEST_CASE("a write reaches the graphs of the base and of earlier views") {
  check_gradients(
      [](const Reals& in) {
        const Real base = in[0] * 2;
        const Real earlier = expand(transpose(base, 0, 1), {2, 3, 2});
        base[0] *= in[1];
        base.index({Slice(), Slice(1)}) = base.index({Slice(), Slice(None, -1)});
        base.mul_(base[1]).sub_(in[1]).div_(in[1] + 3);
        select(base, 1, 2) += in[1][0];
        base[1][1] = 4;
        return in[0][0][0] * earlier + base[0][1];
      },
      {scattered({2, 3}), scattered({3}, 1)});

  const Real w = reals({3, 5}).requires_grad(true);
  const Real table = zeros<double>({2, 2}, device());
  const Real corner = table[1][1];
  table[1].copy_(cast<float>(w * w).to(other_device()));
  corner.backward();
  check_values(*w.grad(), {2}, {0, 10});
}

TEST_CASE("+= in a graph leaves the other handles of a named tensor alone") {
  const Real w = reals({1, 2}).requires_grad(true);
  const Real saved = exp(w);
  Real total = saved;
  Real part = narrow(saved, 0, 0, 1);
  total += w;
  part += 1;
  sum(total + part).backward();
  check_values(*w.grad(), {2}, {3 * std::exp(1.0) + 1, std::exp(2.0) + 1});
}

TEST_CASE("a write that would spoil or lose a gradient is an error") {
  const Real w = reals({1, 2}).requires_grad(true);
  const Real y = tanh(w);
  y[0] = 1;
  check_error([&] { sum(y).backward(); }, {"result of tanh", "[2]", "by assignment", "clone()"});
  check_error([&] { w[0] += 1; }, {"add_", "leaf", "NoGrad"});
  check_error([&] { y[labels({0})] = 1; }, {"would be lost", "index_put_"});
  check_error([&] { y[y > 0][0] *= 2; }, {"would be lost", "index_put_"});
  const Real untracked = [&] {
    const NoGrad no_grad;
    w[0] = 7;
    return y[1];
  }();
  check_error([&] { untracked.copy_(w[0]); }, {"copy_", "made under NoGrad"});
  const Buffer<double> queue(zeros<double>({2}, device()));
  queue[1] = w[0];
  CHECK_FALSE(queue.requires_grad());
  check_values(queue, {2}, {0, 7});
}

TEST_CASE("bad indices are errors that show them") {
  const Real x = counting({2, 3});
  check_error<ShapeError>([&] { x.index({None, 0, -4}); }, {"index -4", "dimension 1 of [2, 3]"});
  check_error<ShapeError>([&] { x.index({x > 0, 0}); }, {"3 dimensions", "[2, 3]"});
  check_error<ShapeError>([&] { x[Slice(None, None, -1)]; }, {"step -1", "flip"});
  check_error<ShapeError>([&] { x.index({Ellipsis, Ellipsis}); }, {"2 times"});
  check_error<ShapeError>([&] { x[x[0] > 0]; }, {"mask of shape [3]", "[2, 3]"});
  check_error<ShapeError>([&] { x.index_put_({labels({0})}, x); }, {"[2, 3]", "[1, 3]"});
  check_error<ShapeError>([&] { scatter(x, 0, labels({0}), x); }, {"scatter", "[1]", "[2, 3]"});
  check_error<ShapeError>([&] { index_add(x, 0, labels({0}), x); }, {"index_add", "[1, 3]"});
  check_error([&] { x.index({labels({0}), labels({3})}).item(); }, {"index 3", "size 3"});
  check_error([&] { x.index_put_({labels({-3})}, 1).to_vector(); }, {"index_put_: index -3"});
}

}  // namespace lockstep::test::ops::subscript
