#include <functional>

#include "io/files.hpp"
#include "support/values.hpp"
#include "support/warnings.hpp"

namespace lockstep::test::ties {

struct Language {
  Language() { head.weight = table.weight; }

  nn::Embedding<double> table{4, 2};
  nn::Linear<double> head{2, 4, {.bias = false}};
  LOCKSTEP_MODULE(table, head)

  Reals forward(const Labels& tokens) const { return head(table(tokens)); }
};

using Change = std::function<void(Language&)>;

/// Returns the warnings of a change that is followed by each use of a model in turn.
std::vector<std::string> warnings_after(const Change& change) {
  const std::vector<Change> uses{[](Language& m) { m(tensor<std::int64_t>({1})); },
                                 [](Language& m) { m.parameters(); }, [](Language& m) { clone(m); },
                                 [](Language& m) { save(ScratchFolder() / "weights", m); },
                                 [](Language& m) { DataParallel(m, {.devices = replicas(2)}); }};
  std::vector<std::string> all;
  all.reserve(uses.size() + 2);
  for (const Change& use : uses) {
    all.push_back(warnings_from([&] {
      Language model;
      change(model);
      use(model);
    }));
  }
  for (const int count : {1, 3}) {
    all.push_back(warnings_from(
        [&] { DataParallel(Language(), {.devices = replicas(count)}).update(change); }));
  }
  return all;
}

void enlarge(Language& m) { m.table = nn::Embedding<double>(6, 2); }

TEST_CASE("replacing a tied parameter warns that the tie is gone") {
  const std::vector<Change> changes{
      enlarge, [](Language& m) { m.table.weight = ones<double>({6, 2}); },
      [](Language& m) { m.table.weight = Parameter(ones<double>({4, 2})); },
      [](Language& m) { m.head = nn::Linear<double>(2, 6); },
      [](Language& m) {
        enlarge(m);
        m.table.weight = Parameter(ones<double>({6, 2}));
        m.head = nn::Linear<double>(2, 6);
      }};
  for (const Change& change : changes) {
    for (const std::string& warnings : warnings_after(change)) {
      for (const char* phrase : {"no longer tied", "'table.weight'", "'head.weight'"}) {
        CHECK_MESSAGE(warnings.find(phrase) != std::string::npos, phrase, " not in: ", warnings);
      }
    }
  }
}

TEST_CASE("a tie that is kept, made again or ended on purpose gives no warning") {
  const std::vector<Change> changes{[](Language& m) { m.table.weight = ones<double>({4, 2}); },
                                    [](Language& m) {
                                      enlarge(m);
                                      m.head.weight = m.table.weight;
                                    },
                                    [](Language& m) {
                                      m.table.weight = {};
                                      enlarge(m);
                                    },
                                    [](Language& m) { m.head = clone(m.head); },
                                    [](Language& m) { m = Language(); }};
  for (const Change& change : changes) {
    for (const std::string& warnings : warnings_after(change)) CHECK(warnings == "");
  }
}

TEST_CASE("an embedding that is enlarged and tied again trains as one on every replica") {
  DataParallel net(Language(), {.devices = replicas(2)});
  net.update([](Language& m) {
    m.table.weight = ones<double>({6, 2});
    m.head.weight = m.table.weight;
  });
  REQUIRE(net.parameters().size() == 1);
  sum(net(tensor<std::int64_t>({5, 0}))).backward();
  // Each row gets 1 from each token as the head, and 6 more as the embedding of a token.
  check_grad(net.replica(1).head.weight, {8, 8, 2, 2, 2, 2, 2, 2, 2, 2, 8, 8});
}

struct Stack {
  std::vector<Language> models = std::vector<Language>(3);
  LOCKSTEP_MODULE(models)
};

TEST_CASE("moving layers and handles about breaks no tie") {
  const std::string warnings = warnings_from([] {
    Stack stack;
    stack.models.push_back(clone(stack.models[0]));
    std::swap(stack.models[0], stack.models[2]);
    stack.models.erase(stack.models.begin() + 1);
    auto handles = stack.parameters();
    handles.erase(handles.begin());
    CHECK(stack.parameters().size() == 3);
  });
  CHECK(warnings == "");
}

}  // namespace lockstep::test::ties
