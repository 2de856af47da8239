#include <any>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "support/values.hpp"

namespace lockstep::test::modules {

struct Cell {
  Parameter<double> w = reals({2});
  Parameter<double> absent{};
  Buffer<std::int64_t> count = zeros<std::int64_t>({});
  LOCKSTEP_MODULE(w, absent, count)

  auto forward(const Reals& x) const { return w * x; }
};

struct Tree {
  Cell own{};
  std::vector<Tree> children{};
  std::optional<Cell> extra{};
  int plain = 0;
  LOCKSTEP_MODULE(own, children, extra)
};

struct TwoTypes {
  Cell cell;
  Parameter<float> scale = ones({1});
  LOCKSTEP_MODULE(cell, scale)
};

static_assert(std::is_aggregate_v<Tree>);
static_assert(std::is_same_v<decltype(Tree{}.parameters()), std::vector<Parameter<double>>>);
static_assert(std::is_same_v<decltype(TwoTypes{}.parameters()), std::vector<AnyTensor>>);

using Names = std::vector<std::string>;

Names names_of(const auto& named) {
  Names names;
  for (const auto& [name, tensor] : named) names.push_back(name);
  return names;
}

TEST_CASE("members are named by their path, and a tied one is listed once") {
  Tree tree{.children = {Tree{}, Tree{.extra = Cell{}}}};
  CHECK(names_of(tree.named_parameters()) ==
        Names{"own.w", "children.0.own.w", "children.1.own.w", "children.1.extra.w"});
  tree.children[0].own.w = tree.own.w;
  CHECK(tree.parameters().size() == 3);
  CHECK(names_of(Cell{}.named_buffers()) == Names{"count"});
}

TEST_CASE("a clone has its own values, and the same ties and flags") {
  Tree tree{.extra = Cell{}, .plain = 4};
  tree.extra->w = tree.own.w;
  tree.own.w.requires_grad(false);
  Tree copy = clone(tree.eval());
  copy.own.w.fill_(5);
  copy.own.count.fill_(1);
  check_values(copy.extra->w, {5});
  check_values(tree.own.w, {2});
  CHECK(tree.own.count.item() == 0);
  CHECK(copy.plain == 4);
  CHECK_FALSE(copy.extra->is_training());
  CHECK_FALSE(copy.own.w.requires_grad());
}

TEST_CASE("moving a module keeps its handles, gradients and optimizer") {
  Cell cell;
  cell.to(other_device());
  optim::SGD sgd(cell.parameters(), {.lr = 1, .momentum = 0.5});
  sum(cell(ones<double>({1}, other_device()))).backward();
  sgd.step();
  const Reals handle = cell.w;
  cell.to(device());
  CHECK(handle.device() == device());
  CHECK(cell.count.device() == device());
  sgd.step();
  check_values(handle, {2 - 1 - 1.5});
  check_error<DeviceError>([&] { cell.to("cuda:99"); }, {"cuda:99"});
}

struct WithPlainMembers {
  std::any note{};
  std::optional<int> limit{};
  std::string name{};
  std::function<void()> hook{};
  std::shared_ptr<nn::Linear<double>> teacher{};
  Reals scratch{};
  std::array<int, 2> sizes{};
  std::optional<nn::Linear<double>> head = nn::Linear<double>(1, 1);
  std::vector<WithPlainMembers> children{};
  LOCKSTEP_MODULE(head, children)
};

struct WithReference {
  const nn::Linear<double>& teacher;
  LOCKSTEP_MODULE()
};

struct Heir : WithPlainMembers {
  int generation = 1;
};

TEST_CASE("members that need no listing are not taken for forgotten layers") {
  static_assert(detail::member_count<WithPlainMembers>() == 10);  // The macro adds one.
  const nn::Linear<double> teacher(1, 1);
  CHECK(WithPlainMembers{}.parameters().size() == 2);
  CHECK(Heir{}.parameters().size() == 2);
  CHECK(WithReference{teacher}.parameters().empty());
}

template <class Layer>
struct Extended : Layer {
  int generation = 1;
};

TEST_CASE("an aggregate that derives from a layer has the layer's parameters") {
  using Handles = std::vector<Parameter<double>>;
  const auto count = [](const auto& layer) {
    const Handles handles = Extended<std::decay_t<decltype(layer)>>{layer}.parameters();
    return handles.size();
  };
  CHECK(count(nn::Conv2d<double>(1, 1, 1)) == 2);
  CHECK(count(nn::BatchNorm1d<double>(1)) == 2);
  CHECK(count(nn::GRU<double>(1, 1)) == 4);
  CHECK(count(nn::Sequential{nn::Linear<double>(1, 1), nn::ReLU{}}) == 2);
}

}  // namespace lockstep::test::modules
