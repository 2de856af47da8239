#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "lockstep/backend/devices.hpp"
#include "lockstep/core/modes.hpp"
#include "sim/planning.hpp"
#include "sim/simulator/card.hpp"
#include "sim/usable_engines.hpp"
#include "support/errors.hpp"

// Which of cuDNN's engines run the layers of real networks. CTest runs this for every card.
namespace lockstep::test::engines_test {

using namespace planning;

struct Arithmetic {
  const char* name;
  DType dtype;
  bool allows_tf32;
};

constexpr Arithmetic strict{"strict float", DType::float32, false};
constexpr Arithmetic tf32{"TF32", DType::float32, true};
constexpr Arithmetic bf16{"bfloat16", DType::bfloat16, false};
constexpr Arithmetic fp16{"float16", DType::float16, false};

/// Fusing is never a reason to take engine 0. Otherwise it must be the only one that plans.
void check_engines(const Layer& layer, Index batch, const Arithmetic& arithmetic) {
  const AllowTF32 mode(arithmetic.allows_tf32);
  const Convolution convolution(layer, batch, arithmetic.dtype);
  for (const Pass pass :
       {Pass::forward, Pass::with_bias_and_relu, Pass::backward_data, Pass::backward_filter}) {
    INFO(layer, ", batch ", batch, ", ", std::string(arithmetic.name), ", pass ", int(pass));
    const std::vector<sim::EngineRun> runs = convolution.run(pass);
    REQUIRE(!runs.empty());
    for (const sim::EngineRun& run : runs) {
      CHECK(!run.is_nondeterministic);
      if (run.engine != 0) continue;
      CHECK(run.operations == 1);
      const bool allows_tensor_cores =
          arithmetic.allows_tf32 || is_reduced_precision(arithmetic.dtype);
      const UsableEngines usable(run.graph, allows_tensor_cores);
      CHECK_MESSAGE(usable.indices().size() == 1, "engine 0 ran, though another plans");
    }
  }
}

TEST_CASE("the simulated card is the one that LOCKSTEP_SIM_CARD names") {
  const std::map<std::string, std::string> descriptions{
      {"h100", "H100 80GB HBM3, compute capability 9.0"},
      {"a100", "A100-SXM4-80GB, compute capability 8.0"},
      {"rtx3090", "RTX 3090, compute capability 8.6"},
      {"rtx4090", "RTX 4090, compute capability 8.9"},
      {"rtx5090", "RTX 5090, compute capability 12.0"},
      {"t4", "T4, compute capability 7.5"}};
  const char* name = std::getenv("LOCKSTEP_SIM_CARD");
  const std::string text = describe();
  CHECK_MESSAGE(text.find(descriptions.at(name != nullptr ? name : "h100")) != text.npos, text);
}

TEST_CASE("the list of usable engines holds the one that ran, and the catch-all") {
  const OnlyPlanning scope;
  const sim::EngineRun run = Convolution({64, 64, 56, 3}, 8, strict.dtype).run(Pass::forward).at(0);
  const UsableEngines usable(run.graph, false);
  CHECK(run.engine != 0);
  CHECK(usable.indices().contains(run.engine));
  CHECK(usable.indices().contains(0));
}

TEST_CASE("the convolutions of the quickstart and of ResNet-50 run on tensor cores in float16") {
  const OnlyPlanning scope;
  const auto check = [](const Layer& layer, Index batch) {
    const Convolution convolution(layer, batch, fp16.dtype);
    for (const Pass pass : plain_passes) {
      INFO(layer, ", batch ", batch, ", pass ", int(pass));
      CHECK(convolution.run(pass).at(0).uses_tensor_cores);
    }
  };
  // These are a replica's batches on one, two and eight cards, and the last of an epoch.
  for (const Index batch : {128, 64, 16, 96}) {
    // For one channel and a small batch, cuDNN ranks another engine first on an A100.
    if (batch > 16 || sim::card().major != 8) check({1, 32, 28, 3}, batch);
    check({32, 64, 14, 3}, batch);
  }
  for (const Layer& layer : resnet50_layers()) check(layer, 64);
}

TEST_CASE("no layer of ResNet-50 falls to the catch-all engine where another plans") {
  const OnlyPlanning scope;
  REQUIRE(resnet50_layers().size() == 23);
  for (const Layer& layer : resnet50_layers()) {
    for (const Index batch : {1, 2, 64}) {
      for (const Arithmetic& arithmetic : {strict, tf32, bf16}) {
        check_engines(layer, batch, arithmetic);
      }
    }
  }
}

TEST_CASE(
    "no layer of a dilated segmentation head falls to the catch-all engine where another plans") {
  const OnlyPlanning scope;
  // DeepLabv3's on images of 512 x 512: the dilated stages, the pyramid, and the classifier.
  const Layer layers[] = {{256, 256, 64, 3, 1, 2},   {512, 512, 64, 3, 1, 4},
                          {2048, 256, 64, 3, 1, 12}, {2048, 256, 64, 3, 1, 24},
                          {2048, 256, 64, 3, 1, 36}, {1280, 256, 64},
                          {256, 256, 64, 3},         {256, 21, 64}};
  for (const Layer& layer : layers) {
    for (const Index batch : {1, 8}) {
      for (const Arithmetic& arithmetic : {strict, tf32, bf16}) {
        check_engines(layer, batch, arithmetic);
      }
    }
  }
}

TEST_CASE("no layer of a 3-D U-Net falls to the catch-all engine where another plans") {
  const OnlyPlanning scope;
  for (Layer layer : {Layer{1, 32, 64, 3}, Layer{32, 64, 64, 3, 2}, Layer{128, 128, 16, 3},
                      Layer{64, 64, 32, 3, 1, 2}, Layer{32, 3, 64}}) {
    layer.is_cube = true;
    for (const Arithmetic& arithmetic : {strict, tf32, bf16}) check_engines(layer, 2, arithmetic);
  }
}

TEST_CASE("layers of few channels avoid the catch-all engine, even at the price of a workspace") {
  const OnlyPlanning scope;
  check_engines({3, 64, 32, 3}, 32, strict);
  check_engines({3, 1, 512, 3}, 32, bf16);
  check_engines({3, 1, 512, 3}, 32, fp16);
}

TEST_CASE("a batch of more than 2^31 elements is planned in pieces, which have fast engines") {
  const OnlyPlanning scope;
  const Layer layer{64, 64, 512, 3};  // 2^24 elements in an image.
  check_engines(layer, 129, bf16);
  for (const Pass pass : plain_passes) {
    CHECK(Convolution(layer, 127, bf16.dtype).run(pass).size() == 1);
    const std::vector<sim::EngineRun> runs = Convolution(layer, 129, bf16.dtype).run(pass);
    CHECK(runs.size() == 2);
    for (const sim::EngineRun& run : runs) CHECK(run.engine != 0);
  }
}

TEST_CASE("a large float convolution gets tensor cores when TF32 is allowed, and only then") {
  const OnlyPlanning scope;
  for (const bool allowed : {false, true, false}) {
    const AllowTF32 mode(allowed);
    const Convolution convolution({256, 256, 14, 3}, 64, DType::float32);
    for (const Pass pass : plain_passes) {
      CHECK(convolution.run(pass).at(0).rounds_to_tf32 == (allowed && sim::card().has_tf32()));
    }
  }
}

TEST_CASE("engines that do not repeat run only under AllowNondeterministic") {
  const OnlyPlanning scope;
  for (const bool allowed : {false, true, false}) {
    const AllowNondeterministic mode(allowed);
    int layers = 0;
    for (const Layer& layer : resnet50_layers()) {
      const Convolution convolution(layer, 64, strict.dtype);
      layers += convolution.run(Pass::backward_filter).at(0).is_nondeterministic ? 1 : 0;
    }
    CHECK((layers > 0) == allowed);
  }
}

}  // namespace lockstep::test::engines_test
