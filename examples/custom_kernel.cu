// Trains on a buffer that the program allocates and fills itself, through an activation whose
// forward and backward passes are its own kernels.

#include <cuda_runtime.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdio>
#include <lockstep/lockstep.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/devices.hpp"
#include "support/options.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t steps = 500;
  std::int64_t points = 256;
};

using Tensor = ls::Tensor<float>;

struct Point {
  float x;
  float y;
};

__device__ std::int64_t thread_index() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__global__ void sample_wave(std::int64_t count, Point* points) {
  const std::int64_t i = thread_index();
  if (i >= count) return;
  const float x = 6 * static_cast<float>(i) / static_cast<float>(count) - 3;
  points[i] = {x, sinf(2 * x) + x / 2};
}

__global__ void snake_forward(std::int64_t count, float* y, const float* x) {
  const std::int64_t i = thread_index();
  if (i < count) y[i] = x[i] + sinf(x[i]) * sinf(x[i]);
}

__global__ void snake_backward(std::int64_t count, float* dx, const float* dy, const float* x) {
  const std::int64_t i = thread_index();
  if (i < count) dx[i] = dy[i] * (1 + sinf(2 * x[i]));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// With a thread for each of `count` elements. The stream's GPU must be current.
template <class Kernel, class... Arguments>
void launch(Kernel kernel, cudaStream_t stream, std::int64_t count, Arguments... arguments) {
  if (count == 0) return;
  cudaLaunchConfig_t config{};
  config.blockDim = dim3(256);
  config.gridDim = dim3(static_cast<unsigned>((count + 255) / 256));
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, count, arguments...));
}

/// Work on the library's stream is in order with the library's own, so nothing has to wait.
template <class Kernel, class... Inputs>
Tensor elementwise(Kernel kernel, const Tensor& first, const Inputs&... others) {
  const Tensor result = ls::empty(first.shape(), first.device());
  check(cudaSetDevice(first.device().index()));
  launch(kernel, ls::cuda::stream(first.device()), result.numel(), result.data(), first.data(),
         others.data()...);
  return result;
}

Tensor snake(const Tensor& input) {
  static const auto operation = ls::custom_op(
      "snake", [](const Tensor& x) { return elementwise(snake_forward, x.contiguous()); },
      [](const Tensor& dy, const Tensor& x) {
        return elementwise(snake_backward, dy, x.contiguous());
      },
      {.is_rowwise = true});
  return operation(input);
}

/// [count, 2], over memory that the tensor frees when it goes.
Tensor wave(ls::Device device, std::int64_t count) {
  check(cudaSetDevice(device.index()));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(Point)));
  launch(sample_wave, stream, count, static_cast<Point*>(memory));
  Tensor points =
      ls::from_blob<float>(memory, {count, 2}, device,
                           {.deleter = [](void* data) { cudaFree(data); }, .stream = stream});
  check(cudaStreamDestroy(stream));  // Its work still runs, and the library's waits for that.
  return points;
}

int custom_kernel(const Options& options) {
  const std::int64_t steps = options.steps;
  const std::vector<ls::Device> devices = example::chosen_devices(options.devices);
  if (!devices.front().is_cuda()) throw std::runtime_error("this example's kernels need a GPU");
  const Tensor points = wave(devices.front(), options.points);
  const Tensor x = narrow(points, 1, 0, 1);
  const Tensor y = narrow(points, 1, 1, 1);

  ls::manual_seed(0);
  ls::DataParallel net(
      ls::nn::Sequential{ls::nn::Linear<float>(1, 32), snake, ls::nn::Linear<float>(32, 1)},
      {.devices = devices});
  ls::optim::Adam adam(net.parameters(), {.lr = 0.02});
  std::printf("mean squared error at first %.6f\n", mse_loss(net(x), y).item());

  ls::ProgressBar progress("training", steps);
  for (std::int64_t step = 0; step < steps; ++step) {
    adam.zero_grad();
    const Tensor loss = mse_loss(net(x), y);
    loss.backward();
    adam.step();
    progress.step(x.size(0), {{"loss", loss}});
  }
  std::printf("mean squared error %.6f\n", mse_loss(net(x), y).item());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Fits a wave with a network whose activation, x + sin(x)^2, is a pair of CUDA kernels.",
      "custom_kernel");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  example::add_integer(app, "--steps", options.steps, "of Adam, each on all points (default: 500)");
  example::add_integer(app, "--points", options.points, "on the wave (default: 256)");
  return example::run(app, argc, argv, [&] { return custom_kernel(options); });
}
