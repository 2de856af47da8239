#include <string>
#include <vector>

#include "io/files.hpp"
#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

// Files that hold part of a module, or hold its matrices transposed.
namespace partial_files_test {

using namespace lockstep;
using test::check_error;
using Keys = std::vector<std::string>;

template <class T>
struct Net {
  Net() { head.weight = table.weight; }
  nn::Embedding<T> table{3, 2};
  nn::Linear<T> fc{2, 2};
  nn::Linear<T> c_fc{2, 3};
  nn::Linear<T> head{2, 3, {.bias = false}};
  Buffer<T> count{zeros<T>({})};
  LOCKSTEP_MODULE(table, fc, c_fc, head, count)
};

struct Folder : test::ScratchFolder {
  std::string file = *this / "net.safetensors";
};

TEST_CASE_FIXTURE(Folder, "tied weights can be saved once, and fill both names again") {
  const Net<float> net;
  save(file, net, {.tied_once = true});
  CHECK(read_safetensors(file).keys() ==
        Keys{"c_fc.bias", "c_fc.weight", "count", "fc.bias", "fc.weight", "table.weight"});
  Net<float> other;
  load(file, other);
  CHECK(other.head.weight.to_vector() == net.table.weight.to_vector());
}

TEST_CASE_FIXTURE(Folder, "the trainable part can be saved alone") {
  const Net<float> net;
  net.requires_grad(false);
  check_error([&] { save(file, net, {.trainable_only = true}); }, {"leaves none"});
  CHECK(names().empty());
  net.fc.requires_grad(true);
  save(file, net, {.trainable_only = true});
  CHECK(read_safetensors(file).keys() == Keys{"fc.bias", "fc.weight"});
}

TEST_CASE_FIXTURE(Folder, "matrices are transposed on their way from and to a file") {
  write_safetensors(file, {{"fc.weight", tensor<float>({1, 2, 3, 4}, {2, 2})},
                           {"c_fc.weight", tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3})}});
  DataParallel net(Net<float>{}, {.devices = test::replicas(2)});
  load(file, net, {.strict = false, .transpose = {"c_fc.weight"}});
  CHECK(net.replica(1).c_fc.weight.to_vector() == std::vector<float>{1, 4, 2, 5, 3, 6});
  CHECK(net.replica(1).fc.weight.to_vector() == std::vector<float>{1, 2, 3, 4});

  save(file, net, {.transpose = {"fc.weight"}});
  const auto saved = read_safetensors(file);
  CHECK(saved.get<float>("fc.weight").to_vector() == std::vector<float>{1, 3, 2, 4});
  CHECK(saved.shape("c_fc.weight") == Shape{3, 2});

  check_error([&] { load(file, net, {.transpose = {"fc.wieght"}}); }, {"no name in the module"});
  check_error([&] { save(file, net, {.transpose = {"bias"}}); }, {"'fc.bias'", "only matrices"});
  check_error([&] { load(file, net, {.transpose = {"c_fc.weight"}}); }, {"mismatched", "[3, 2]"});
}

TEST_CASE_FIXTURE(Folder, "master weights start from a transposed file's finer values") {
  // In bfloat16 the numbers from 256 to 512 are 2 apart, so 256.75 + 0.5 rounds up only if the
  // master weight has kept its fraction.
  write_safetensors(file, {{"weight", tensor<float>({256, 256.75, 256, 256}, {2, 2})}});
  nn::Linear<bfloat16> layer(2, 2, {.bias = false});
  layer.to(test::device());
  load(file, layer, {.transpose = {"weight"}});
  optim::SGD sgd(layer.parameters(), {.lr = 0.5});
  (-sum(layer.weight)).backward();
  sgd.step();
  CHECK(cast<float>(layer.weight.detach()).to_vector() == std::vector<float>{256, 256, 258, 256});
}

}  // namespace partial_files_test
