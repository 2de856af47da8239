// tests/run.sh says so when DLPack's header is missing.
#if __has_include(<dlpack/dlpack.h>)

#include "support/dlpack.hpp"

#include <array>
#include <cstdint>

#include "support/values.hpp"

namespace lockstep::test::exchange {

TEST_CASE("to_dlpack describes a view, and keeps its memory until the deleter is called") {
  const auto held = [] { return memory_stats(device()).allocated_bytes; };
  const auto before = held();
  Reals x = reals({0, 1, 2, 3, 4, 5}, {2, 3}).to(device()).clone();
  DLManagedTensor* managed = to_dlpack(narrow(transpose(x, 0, 1), 0, 1, 2));
  const DLTensor& lent = managed->dl_tensor;
  CHECK(lent.data == x.data() + 1);
  CHECK(lent.device.device_type == (device().is_cuda() ? kDLCUDA : kDLCPU));
  CHECK((lent.dtype.code == kDLFloat && lent.dtype.bits == 64 && lent.dtype.lanes == 1));
  REQUIRE(lent.ndim == 2);
  CHECK(Shape{lent.shape[0], lent.shape[1], lent.strides[0], lent.strides[1]} == Shape{2, 2, 1, 3});

  x = {};
  CHECK(held() > before);
  check_values(from_dlpack<double>(managed), {1, 4, 2, 5});
  CHECK(held() == before);
}

TEST_CASE("a write through the versioned form reaches every replica of a parameter") {
  DataParallel line(nn::Linear<double>(1, 1, {.bias = false}), {.devices = replicas(2)});
  auto* managed = to_dlpack<VersionedTensor>(line.module().weight);
  CHECK((managed->version.major == 1 && managed->flags == 0));
  from_dlpack<double>(managed).fill_(3);
  check_values(line(reals({1, 2}, {2, 1})), {3, 6});
}

TEST_CASE("from_dlpack leaves what it refuses to the caller") {
  std::array<float, 3> memory{1, 2, 3};
  std::array<std::int64_t, 2> shape{1, 2};
  std::array<std::int64_t, 2> strides{-7, -1};
  int calls = 0;
  VersionedTensor managed{};
  managed.manager_ctx = &calls;
  managed.deleter = [](VersionedTensor* self) { ++*static_cast<int*>(self->manager_ctx); };
  managed.dl_tensor = DLTensor{memory.data(),  {kDLMetal, 0}, 2, {kDLFloat, 32, 1}, shape.data(),
                               strides.data(), sizeof(float)};
  const auto wrap = [&] { return from_dlpack<float>(&managed); };

  managed.version.major = 2;
  check_error(wrap, {"from_dlpack", "version 2.0"});
  managed.version.major = 1;
  check_error([&] { from_dlpack<double>(&managed); }, {"are float32", "to float64"});
  check_error(wrap, {"dimension 1", "stride -1", "contiguous"});
  strides[1] = 1;
  check_error(wrap, {"device of type 8"});
  managed.dl_tensor.device.device_type = kDLCUDAHost;
  check_error([&] { from_dlpack<float>(&managed, reinterpret_cast<CUstream_st*>(&calls)); },
              {"from_dlpack", "wait for the stream"});
  managed.dl_tensor.device.device_type = kDLCPU;
  CHECK(calls == 0);

  CHECK(wrap().to_vector() == std::vector<float>{2, 3});
  CHECK(calls == 1);
  managed.dl_tensor.strides = nullptr;
  CHECK(wrap().strides() == Shape{2, 1});
}

}  // namespace lockstep::test::exchange

#endif
