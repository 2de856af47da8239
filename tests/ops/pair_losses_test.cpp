#include "ops/support.hpp"

namespace lockstep::test::ops::pair_losses {

constexpr Reduction each = Reduction::none;

TEST_CASE("losses of probabilities and embeddings have the values of their formulas") {
  const double ln2 = std::log(2);
  const Real p = reals({0.5, 0.25, 0, 1}, {2, 2});
  const Real q = reals({1, 0.5, 1, 1}, {2, 2});
  check_values(binary_cross_entropy(p, q, {reals({2, 1}), each}), {2, 2},
               {2 * ln2, std::log(16.0 / 3) / 2, 200, 0});
  check_values(kl_div(log(q), p, {each}), {2, 2}, {-ln2 / 2, -ln2 / 4, 0, 0});
  check_values(kl_div(log(q), log(p), {Reduction::batchmean, true}), {}, {-0.375 * ln2});
  check_values(huber_loss(p, q, {each, 0.5}), {2, 2}, {0.125, 0.03125, 0.375, 0});

  const Real a = reals({3, 4, 0, 1}, {2, 2});
  const Real b = reals({0, 8, 0, 3}, {2, 2});
  check_values(pairwise_distance(a, b, 2, 0), {2}, {5, 2});
  check_values(pairwise_distance(a, b, 1, 1, true), {2, 1}, {7, 2});
  check_values(triplet_margin_loss(a, b, a * 3, {.eps = 0, .reduction = each}), {2}, {0, 1});
  check_values(triplet_margin_loss(a, b, a * 3, {.eps = 0, .swap = true}), {}, {1.5});
  check_values(cosine_embedding_loss(a, b, labels({1, -1}), {0.25, each}), {2}, {0.2, 0.75}, 1e-11);
  check_values(gradient_of([&](const Real& v) { return pairwise_distance(v, a, 2, 0); }, a), {2, 2},
               {0, 0, 0, 0});
}

Real all_losses(const Real& x, const Real& y, Reduction kind) {
  const Labels signs = cast<std::int64_t>(sign(select(x, 1, 0)));
  return sum(binary_cross_entropy(sigmoid(x), sigmoid(y), {.reduction = kind}) +
             kl_div(x, sigmoid(y), {kind}) + huber_loss(x, y, {kind, 1.5}) +
             triplet_margin_loss(x, y, x * y, {.margin = 2, .reduction = kind}) +
             cosine_embedding_loss(x, y, signs, {-0.9, kind}));
}

TEST_CASE("losses of probabilities and embeddings have first and second derivatives") {
  check_gradients([](const Reals& in) { return all_losses(in[0], in[1], Reduction::mean); },
                  {scattered({2, 2}), scattered({2, 2}, 2)});
}

TEST_CASE("losses of probabilities and embeddings are the whole batch's on uneven shards") {
  DataParallel net(nn::Identity{}, {.devices = replicas(2)});
  const Real x = scattered({3, 5});
  const Real y = scattered({3, 5}, 2);
  const auto both = [](nn::Identity&, const Real& a, const Real& b) {
    return all_losses(a, b, Reduction::mean) + batch_sum(all_losses(a, b, Reduction::sum));
  };
  const Real expected = all_losses(x, y, Reduction::mean) + all_losses(x, y, Reduction::sum);
  check_values(net.run(both, x, y), {}, {expected.item()});
  const auto divergence = [](nn::Identity&, const Real& a, const Real& b) {
    return kl_div(a, b, {Reduction::batchmean, true});
  };
  for (const int dim : {0, 1}) {
    check_values(net.run(divergence, along(dim, x), along(dim, y)), {},
                 {sum(exp(y) * (y - x)).item() / 3});
  }
  const auto distance = [](nn::Identity&, const Real& a, const Real& b) {
    return pairwise_distance(a, b);
  };
  check_error([&] { net.run(distance, along(1, x), along(1, y)); },
              {"pairwise_distance", "mixed the rows"});
}

TEST_CASE("losses of probabilities and embeddings name what does not fit") {
  const Real x = reals({0.5, 1.25}, {1, 2});
  check_error([&] { binary_cross_entropy(x, x / 2).item(); }, {"1.25 is not a probability"});
  check_error([&] { binary_cross_entropy(x / 2, x - 1).item(); }, {"-0.5 is not a probability"});
  check_error([&] { mse_loss(x, x, {Reduction::batchmean}); }, {"mse_loss", "only kl_div"});
  check_error<ShapeError>([&] { kl_div(flatten(x), x, {Reduction::batchmean}); },
                          {"[2]", "[1, 2]"});
  check_error([&] { huber_loss(x, x, {.delta = 0}); }, {"huber_loss", "delta is 0"});
  check_error([&] { triplet_margin_loss(x, x, x, {.margin = -1}); }, {"margin is -1"});
  check_error<ShapeError>([&] { triplet_margin_loss(x, x, flatten(x)); }, {"negative [2]"});
  check_error<ShapeError>([&] { cosine_embedding_loss(x, x, x); }, {"target [1, 2]"});
}

}  // namespace lockstep::test::ops::pair_losses
