#include "sharding/support.hpp"

// Several views of a batch, joined along the rows for one pass.
namespace lockstep::test::ops::sharding {

Real two_views(X x) { return cat({x, -square(x)}, 0); }

TEST_CASE("tensors joined along the rows come back in one device's order") {
  check_like_one_device([](N, X x) { return two_views(x); });
  check_like_one_device([](N, X x) { return cat({two_views(x), sin(x)}); });
  check_like_one_device([](N, X x) { return transpose(flatten(two_views(x), 0, 1), 0, 1); });
  check_like_one_device([](N, X x) { return reshape(two_views(x), {-1, 3}); });
  check_like_one_device([](N, X x) { return all_gather(two_views(x)); });
  check_like_one_device([](N, X x) { return dropout(transpose(two_views(x), 0, 1)); });
  check_like_one_device([](N, X x) { return rand_rows(two_views(x), {2}); });
  check_like_one_device([](N, X x) {
    const Real real = ones_like(sum(x, {1, 2}));
    return binary_cross_entropy_with_logits(sum(two_views(x), {1, 2}), cat({real, 0 * real}));
  });
}

TEST_CASE("labels that are marked as rows follow the order of the joined views") {
  check_like_one_device([](N, X x) {
    const Real labels = cat({ones_beside(x, x.shape()), zeros_beside(x, x.shape())});
    return mse_loss(along(0, two_views(x)), along(0, labels));
  });
}

TEST_CASE("joined rows come apart at the bounds of their stretches") {
  const auto difference = [](const std::vector<Real>& h) { return h[0] - h[1]; };
  check_like_one_device([&](N, X x) { return difference(chunk(tanh(two_views(x)), 2, 0)); });
  check_like_one_device([&](N, X x) { return difference(split(two_views(x), x.size(0))); });
  check_like_one_device([](N, X x) { return x * narrow(two_views(x), 0, x.size(0), x.size(0)); });
  check_like_one_device([](N, X x) { return chunk(cat({x, x * x, two_views(x)}), 2)[1]; });
  check_refused([](N, X x) { return chunk(two_views(x), 4)[0]; }, "chunk");
  check_refused([](N, X x) { return select(two_views(x), 0, 1); }, "select");
  check_refused([](N, X x) { return cat({x, flatten(stack({x, x}, 1), 0, 1)}); }, "cat");
  check_refused([](N, X x) { return two_views(x) + flatten(stack({x, x}, 1), 0, 1); },
                "in the same order");
}

struct Siamese {
  nn::Linear<double> linear{3, 5};
  nn::BatchNorm1d<double> norm{5};
  LOCKSTEP_MODULE(linear, norm)

  Real forward(const Real& x) {
    const std::vector<Real> h = chunk(dropout(norm(linear(two_views(x)))), 2, 0);
    return h[0] - h[1];
  }
};

TEST_CASE("two views train in one pass through batch norm and dropout") {
  const auto train = [](auto& model) {
    manual_seed(2);
    const Real y = model(scattered({5, 3}));
    sum(sin(y)).backward();
    return y;
  };
  for (const int devices : device_counts) {
    Siamese bare;
    bare.to(device());
    DataParallel net(lockstep::clone(bare), {.devices = replicas(devices)});
    check_values(train(net), {5, 5}, train(bare).to_vector());
    check_values(*net.module().linear.weight.grad(), {5, 3},
                 bare.linear.weight.grad()->to_vector());
    check_values(net.module().norm.running_var, {5}, bare.norm.running_var.to_vector());
  }
}

}  // namespace lockstep::test::ops::sharding
