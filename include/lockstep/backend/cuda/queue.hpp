#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/allocator.hpp"
#include "lockstep/backend/cuda/borrowing.hpp"
#include "lockstep/backend/cuda/conv.hpp"
#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/fused.hpp"
#include "lockstep/backend/cuda/kernels/clip.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/cross_entropy.hpp"
#include "lockstep/backend/cuda/kernels/generate.hpp"
#include "lockstep/backend/cuda/kernels/grid_sample.hpp"
#include "lockstep/backend/cuda/kernels/indexing.hpp"
#include "lockstep/backend/cuda/kernels/map.hpp"
#include "lockstep/backend/cuda/kernels/norm.hpp"
#include "lockstep/backend/cuda/kernels/norm_backward.hpp"
#include "lockstep/backend/cuda/kernels/pool.hpp"
#include "lockstep/backend/cuda/kernels/positions.hpp"
#include "lockstep/backend/cuda/kernels/probabilities.hpp"
#include "lockstep/backend/cuda/kernels/reduce.hpp"
#include "lockstep/backend/cuda/kernels/resample.hpp"
#include "lockstep/backend/cuda/kernels/scan.hpp"
#include "lockstep/backend/cuda/kernels/softmax.hpp"
#include "lockstep/backend/cuda/kernels/softmax_backward.hpp"
#include "lockstep/backend/cuda/kernels/top.hpp"
#include "lockstep/backend/cuda/kernels/update.hpp"
#include "lockstep/backend/cuda/link_check.hpp"
#include "lockstep/backend/cuda/matmul.hpp"
#include "lockstep/backend/cuda/transfers.hpp"

namespace lockstep::detail::cuda {

/// One GPU's `Queue`. An operation makes a `Launcher`, queues its kernels on the compute stream,
/// and returns without waiting for them. `download` and `synchronize` wait, and throw the faults
/// that kernels have found.
class CudaQueue final : public Queue {
 public:
  CudaQueue(Gpu& gpu, PinnedAllocator& pinned)
      : gpu_(gpu), allocator_(gpu), transfers_(gpu, allocator_, pinned), copies_(gpu, pinned) {
    set_fused(&fused_kernels_);
    holdings_ = &allocator_.holdings();
  }

  Endpoint endpoint() { return {gpu_, allocator_, transfers_, copies_}; }

  void empty_cache() {
    transfers_.release_memory();
    allocator_.empty_cache();
  }

  void* allocate(std::size_t bytes) override {
    // If memory is short, the upload buffers are given back before the second try.
    if (void* block = allocator_.try_allocate(bytes, Use::tensor)) return block;
    transfers_.release_memory();
    return allocator_.allocate(bytes, Use::tensor);
  }
  void release(void* block, std::size_t bytes) noexcept override {
    allocator_.release(block, bytes, Use::tensor);
  }
  /// Another GPU's stream may still be copying from the block, so the write is ordered after that.
  void before_write(void* /*block*/) override { copies_.join(); }
  MemoryStats memory_stats() override { return allocator_.stats(); }
  MemorySummary memory_summary() override { return allocator_.summary(gpu_.device()); }
  void reset_peak_memory() override { allocator_.reset_peak(); }
  void set_memory_limit(std::size_t bytes) override { allocator_.set_limit(bytes); }

  void upload(void* to, const void* host, std::size_t bytes) override {
    transfers_.upload(to, host, bytes);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    if (bytes == 0) return synchronize();
    wait_and_throw_faults(gpu_, [&] { transfers_.download(host, from, bytes); });
  }
  void start_copy_from(void* to, Queue& source, const void* from, std::size_t bytes) override {
    static_cast<CudaQueue&>(source).copies_.start(gpu_, to, from, bytes);
  }
  void join_copies() override { copies_.join(); }
  void synchronize() override {
    wait_and_throw_faults(gpu_, [&] { wait_for(gpu_.compute.record()); });
  }
  bool defers_faults() const override { return true; }
  void read_fault(float* flag) override {
    launcher().for_each(1, ReadFaultBody{flag, gpu_.signals(), abort_check(gpu_)});
  }
  void throw_if_aborted(AbortNumber since) override { cuda::throw_if_aborted(gpu_, since); }
  AbortNumber last_reported_abort() const override { return gpu_.last_reported_abort.load(); }
  std::optional<Clock::time_point> void_from(AbortNumber since) override {
    if (gpu_.last_abort.load() <= since) return std::nullopt;
    return AbortLog::instance().first_after(since, gpu_).first_issued;
  }
  void* native_stream() override { return gpu_.compute.get(); }
  void borrow(const char* operation, const void* data, void* writer) override {
    cuda::borrow(operation, gpu_, data, static_cast<cudaStream_t>(writer));
  }
  void lend(void* reader) override { cuda::lend(gpu_, static_cast<cudaStream_t>(reader)); }
  bool finish_work() noexcept override { return cuda::finish_work(gpu_); }

  void fill(const View& out, Scalar value) override { cuda::fill(launcher(), out, value); }
  void copy(const View& out, const View& in) override { cuda::copy(launcher(), out, in); }
  void map(int function, const View& out, std::span<const Operand> operands) override {
    cuda::map(launcher(), function, out, operands);
  }
  void sequence(const View& out, Scalar start, Scalar step) override {
    cuda::sequence(launcher(), out, start, step);
  }
  void random(const View& out, const Draw& draw) override { cuda::random(launcher(), out, draw); }
  void reduce(Reduce kind, const View& out, const View& in) override {
    cuda::reduce(launcher(), kind, out, in);
  }
  void scan(const View& out, const View* factors, const View* terms, bool reversed) override {
    cuda::scan(launcher(), out, factors, terms, reversed);
  }
  void top_indices(const View& out, const View& in, int dim, bool greatest,
                   bool nan_wins) override {
    cuda::top_indices(launcher(), out, in, dim, greatest, nan_wins);
  }
  void softmax(const View& out, const View& in, bool log) override {
    cuda::softmax(launcher(), out, in, log);
  }
  void softmax_backward(const View& dx, const View& grad, const View& y, bool log) override {
    cuda::softmax_backward(launcher(), dx, grad, y, log);
  }
  void gather(const View& out, const View& in, int dim, const View& index,
              const char* operation) override {
    cuda::gather(launcher(), out, in, dim, index, operation);
  }
  void scatter_add(const View& out, const View& in, int dim, const View& index,
                   const char* operation) override {
    cuda::scatter_add(launcher(), out, in, dim, index, operation);
  }
  void put(const View& out, const View& in, int dim, const View& index, bool accumulates,
           const char* operation) override {
    cuda::put(launcher(), out, in, dim, index, accumulates, operation);
  }
  void flat_index(const View& out, const View* outer, const View& index, std::int64_t size,
                  const char* operation) override {
    cuda::flat_index(launcher(), out, outer, index, size, operation);
  }
  void nonzero(const View& out, const View& mask) override { cuda::nonzero(launcher(), out, mask); }
  void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) override {
    matmuls_.multiply(launcher(), out, a, b, epilogue);
  }
  void conv_forward(const View& y, const View& x, const View& weight, const ConvGeometry& geometry,
                    const Epilogue& epilogue) override {
    convolutions_.run(launcher(), ConvPass::forward, x, weight, y, geometry, epilogue);
  }
  void conv_backward_data(const View& dx, const View& dy, const View& weight,
                          const ConvGeometry& geometry) override {
    convolutions_.run(launcher(), ConvPass::backward_data, dx, weight, dy, geometry);
  }
  void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                            const ConvGeometry& geometry) override {
    convolutions_.run(launcher(), ConvPass::backward_filter, x, dweight, dy, geometry);
  }
  void max_pool(const View& y, const View& winners, const View& x,
                const PoolGeometry& geometry) override {
    cuda::max_pool(launcher(), y, winners, x, geometry);
  }
  void max_pool_backward(const View& dx, const View& dy, const View& winners,
                         const PoolGeometry& geometry) override {
    cuda::max_pool_backward(launcher(), dx, dy, winners, geometry);
  }
  void max_pool_select(const View& y, const View& x, const View& winners,
                       const PoolGeometry& geometry) override {
    cuda::max_pool_select(launcher(), y, x, winners, geometry);
  }
  void resample(const View& out, const View& in, const Band& rows, const Band& columns) override {
    cuda::resample(launcher(), out, in, rows, columns);
  }
  void grid_sample(const View& y, const View& x, const View& grid,
                   const GridSampling& sampling) override {
    cuda::grid_sample(launcher(), y, x, grid, sampling);
  }
  void grid_sample_backward(const View* dx, const View* dgrid, const View& dy, const View* x,
                            const View& grid, const GridSampling& sampling) override {
    cuda::grid_sample_backward(launcher(), dx, dgrid, dy, x, grid, sampling);
  }
  void check_probabilities(const View& x) override { cuda::check_probabilities(launcher(), x); }
  void norm_moments(const View& moments, int part, const View& x) override {
    cuda::norm_moments(launcher(), moments, part, x);
  }
  void norm_forward(const View& y, const View& statistics, const NormForward& in) override {
    cuda::norm_forward(launcher(), y, statistics, in);
  }
  void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                          const NormBackward& in) override {
    cuda::norm_backward_sums(launcher(), sums, dweight, dbias, in);
  }
  void norm_backward(const View& dx, const View* dresidual, const View* sums,
                     const NormBackward& in) override {
    cuda::norm_backward(launcher(), dx, dresidual, sums, in);
  }
  void cross_entropy(const View& rows, const View& statistics, const CrossEntropy& in) override {
    cuda::cross_entropy(launcher(), rows, statistics, in);
  }
  void cross_entropy_backward(const View& dlogits, const View& grad, const View& statistics,
                              const CrossEntropy& in) override {
    cuda::cross_entropy_backward(launcher(), dlogits, grad, statistics, in);
  }
  void sum_squares(const View& out, const TensorList& list) override {
    cuda::sum_squares(launcher(), out, list);
  }
  void clip(const TensorList& list, const View& norm, double max_norm) override {
    cuda::clip(launcher(), list, norm, max_norm);
  }
  void scale(const TensorList& list, const View& factor) override {
    cuda::scale(launcher(), list, factor);
  }
  void update(DType dtype, const UpdateRule& rule, std::span<const UpdateEntry> entries,
              const float* skip_flag) override {
    cuda::update(launcher(), dtype, rule, entries, skip_flag);
  }

 private:
  Launcher launcher() { return {gpu_, allocator_}; }

  Gpu& gpu_;
  DeviceAllocator allocator_;
  HostTransfers transfers_;
  OutgoingCopies copies_;
  Matmuls matmuls_;
  Convolutions convolutions_;
  CudaFusedKernels fused_kernels_{gpu_, allocator_, transfers_};
};

}  // namespace lockstep::detail::cuda
