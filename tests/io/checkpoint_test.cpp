#include "lockstep/io/checkpoint.hpp"

#include <cmath>
#include <cstdint>
#include <limits>
#include <locale>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "io/format_1.hpp"
#include "lockstep/io/file.hpp"
#include "lockstep/lockstep.hpp"
#include "lockstep/optim/param_state.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace checkpoint_test {

using namespace lockstep;
using test::check_error;
using Floats = std::vector<float>;

struct Folder : test::ScratchFolder {
  std::string file = *this / "run.safetensors";
};

template <class T = float>
struct Net {
  Parameter<T> a = randn<T>({4});
  Parameter<T> b = randn<T>({4});
  Parameter<T> c = randn<T>({4});
  LOCKSTEP_MODULE(a, b, c)

  void train_with(optim::Optimizer& optimizer, int steps) const {
    for (int i = 0; i < steps; ++i) {
      optimizer.zero_grad();
      sum(a * b + 3 * c * a).backward();
      optimizer.step();
    }
  }
  Floats values() const { return cast<float>(cat({a, b, c})).to_vector(); }
};

TEST_CASE_TEMPLATE("an optimizer's rates, moments and master weights are matched by name", T, float,
                   bfloat16) {
  const Folder folder;
  Net<T> saved;
  saved.to(test::device());
  optim::AdamW first({saved.a, saved.b}, {.lr = 1e-3, .betas = {0.8, 0.9}, .amsgrad = true});
  // In a template, nvcc loses the braces of a bare list that it passes to a member function.
  first.add_group(ParameterList{saved.c}, {.lr = 3e-3, .weight_decay = 0.5});
  saved.train_with(first, 3);
  save_checkpoint(folder.file, saved, first);
  saved.train_with(first, 20);

  Net<T> net;
  optim::AdamW second({net.c}, {.lr = 7});
  second.add_group(ParameterList{net.b, net.a});
  load_checkpoint(folder.file, net, second);
  CHECK(second.lr(0) == 3e-3);
  CHECK(second.lr(1) == 1e-3);
  net.to(test::device(1));  // The state follows, whole.
  net.train_with(second, 20);
  CHECK(net.values() == saved.values());
}

TEST_CASE_FIXTURE(Folder, "master weights that a write has overtaken are not saved") {
  Net<bfloat16> net;
  optim::SGD sgd(net.parameters());
  net.train_with(sgd, 1);
  net.a.detach().fill_(2);
  save_checkpoint(file, net, sgd);
  CHECK(read_safetensors(file).get<float>("optimizer.model.a.master").to_vector() == Floats(4, 2));
}

TEST_CASE_FIXTURE(Folder, "an optimizer that is not the saved one is refused") {
  Net<> net;
  optim::Adam saved({net.a});
  saved.add_group({net.b}, {.lr = 1});
  save_checkpoint(file, net, saved);
  Net<> other;
  const Floats before = other.values();
  const auto check_refused = [&](optim::Optimizer&& optimizer, const std::string& phrase) {
    check_error<CheckpointError>([&] { load_checkpoint(file, other, optimizer); }, {phrase});
  };
  check_refused(optim::SGD({other.a}),
                "no part 'optimizer' (SGD), but 'model' (module), 'optimizer' (Adam)");
  check_refused(optim::Adam({other.a, other.c}), "missing: model.c; unexpected: model.b");
  check_refused(optim::Adam({other.a, other.b}), "saved in two");
  check_refused(optim::Adam({net.a}), "in none of the modules");
  CHECK(other.values() == before);
  check_error<CheckpointError>([&] { save_checkpoint(file, saved); }, {"pass its module too"});
}

TEST_CASE_FIXTURE(Folder,
                  "a checkpoint holds several modules and optimizers, by order or by label") {
  Net<> generator, critic;
  optim::Adam g(generator.parameters(), {.lr = 0.1}), c(critic.parameters(), {.lr = 0.2});
  generator.train_with(g, 1);
  critic.train_with(c, 2);
  Net<> x, y;
  optim::Adam for_x(x.parameters()), for_y(y.parameters());
  SUBCASE("by order") {
    save_checkpoint(file, generator, critic, g, c);
    load_checkpoint(file, x, for_x, y, for_y);
    check_error<CheckpointError>([&] { load(file, x); }, {"several modules", "named("});
  }
  SUBCASE("by label") {
    save_checkpoint(file, named("G", generator), named("D", critic), named("g", g), named("d", c));
    load_checkpoint(file, named("d", for_y), named("D", y));
    load_checkpoint(file, named("G", x), named("g", for_x));
  }
  generator.train_with(g, 2);
  critic.train_with(c, 2);
  x.train_with(for_x, 2);
  y.train_with(for_y, 2);
  CHECK(x.values() == generator.values());
  CHECK(y.values() == critic.values());
}

TEST_CASE_FIXTURE(Folder, "the user's numbers, text and tensors come back exactly") {
  const std::string text = "\"},\\\n";
  save_checkpoint(file, 0.1 + 0.2, ~std::uint64_t{0}, named("best", -HUGE_VALF), true, text,
                  named("tag", "v1"), State().set("loss", 5e-324), full({2}, 3));
  double real = 0;
  std::uint64_t large = 0;
  float best = 0;
  bool flag = false;
  std::string note, tag;
  State state;
  Tensor<float> average = zeros({2}, test::device());
  load_checkpoint(file, named("tag", tag), real, large, flag, note, state, average,
                  named("best", best));
  CHECK(real == 0.1 + 0.2);
  CHECK(large == ~std::uint64_t{0});
  CHECK(best == -HUGE_VALF);
  CHECK(flag);
  CHECK(note == text);
  CHECK(tag == "v1");
  CHECK(state.get<double>("loss") == std::numeric_limits<double>::denorm_min());
  CHECK(average.to_vector() == Floats{3, 3});
}

TEST_CASE_FIXTURE(Folder, "labels that would clash are refused") {
  check_error<CheckpointError>([&] { save_checkpoint(file, named("a", 1), named("a", 2)); },
                               {"two parts"});
  check_error<CheckpointError>([&] { save_checkpoint(file, named("a.b", 1)); }, {"no dot"});
  check_error<CheckpointError>([&] { save_checkpoint(file, named("lockstep", 1)); },
                               {"cannot label"});
  CHECK(names().empty());
}

/// A class of the user's.
struct Patience {
  int left = 0;
  int most = 10;

  State state_dict() const { return State().set("left", left); }
  void load_state_dict(const State& state) {
    if (state.get<int>("left") > most) throw Error("too patient");
    left = state.get<int>("left");
  }
};

TEST_CASE_FIXTURE(Folder, "when one part refuses its state, no part changes") {
  manual_seed(5);
  save_checkpoint(file, Net<>{}, 300, Patience{.left = 7});
  manual_seed(6);
  Net<> net;
  const Floats before = net.values();
  int epoch = 0;
  std::uint8_t small = 0;
  Patience patience{.left = 1, .most = 3};
  check_error([&] { load_checkpoint(file, net, epoch, patience); }, {"too patient"});
  patience.most = 10;
  check_error<CheckpointError>([&] { load_checkpoint(file, net, patience, small); },
                               {"'300'", "fits"});
  CHECK(net.values() == before);
  CHECK(epoch == 0);
  CHECK(patience.left == 1);
  CHECK(detail::random_state().seed == 6);

  load_checkpoint(file, patience);
  CHECK(patience.left == 7);
  save(file, net);
  check_error<CheckpointError>([&] { load_checkpoint(file, net); }, {"only weights", "with load"});
}

/// While this lives, streams write 10 as "1,0", as a real locale does with 1000.
struct GroupedDigits {
  struct Commas : std::numpunct<char> {
    std::string do_grouping() const override { return "\1"; }
  };
  ~GroupedDigits() { std::locale::global(before); }

  std::locale before = std::locale::global(std::locale(std::locale::classic(), new Commas));
};

struct Many {
  std::vector<Parameter<float>> weights;
  LOCKSTEP_MODULE(weights)
};

TEST_CASE_FIXTURE(Folder, "a checkpoint does not depend on the program's locale") {
  Many net;
  std::vector<detail::io::InputFile> open_files;  // So that the next descriptor has two digits.
  for (int i = 0; i < 11; ++i) {
    net.weights.emplace_back(zeros({1}));
    open_files.emplace_back(write("other", ""));
  }
  optim::SGD sgd({net.weights[0]});
  for (int i = 1; i < 11; ++i) sgd.add_group({net.weights[i]}, {.lr = 2});
  const GroupedDigits grouped;
  save_checkpoint(file, net, sgd);
  sgd.set_lr(1);
  load_checkpoint(file, net, sgd);
  CHECK(sgd.lr(10) == 2);
}

TEST_CASE("a file of format version 1 loads") {
  test::Format1Run run(test::device());
  run.load(LOCKSTEP_TEST_DIR "/io/format_1.safetensors");
  CHECK(run.epoch == 3);
  CHECK(run.note == "déjà \"vu\"");
  CHECK(run.schedule.steps() == 2);
  CHECK(detail::random_state().seed == 42);
  CHECK(detail::random_state().count == 3);

  // With a constant gradient Adam moves by its rate: 1, 1/2, and now 1/4.
  run.step();
  CHECK(run.net.weight.to_vector()[0] == doctest::Approx(1 - 1.75));
  CHECK(run.net.weight.to_vector()[1] == doctest::Approx(2 - 1.75));
  CHECK(run.net.count.item() == 3);
  // SGD has moved by 1, 1.5 and 1.75 times its rate, which only the master weight can show.
  const auto& state = detail::core_of(run.sgd)->groups[0].members[0].shards[0];
  CHECK(detail::typed<float>(detail::Var(state.master)).item() == 1 - 4.25F * 0x1p-12F);
}

}  // namespace checkpoint_test
