#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cpu/allocator.hpp"
#include "lockstep/backend/cpu/clip.hpp"
#include "lockstep/backend/cpu/conv3d.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/cross_entropy.hpp"
#include "lockstep/backend/cpu/fused.hpp"
#include "lockstep/backend/cpu/grid_sample.hpp"
#include "lockstep/backend/cpu/indexing.hpp"
#include "lockstep/backend/cpu/map.hpp"
#include "lockstep/backend/cpu/matmul.hpp"
#include "lockstep/backend/cpu/norm.hpp"
#include "lockstep/backend/cpu/norm_backward.hpp"
#include "lockstep/backend/cpu/pool.hpp"
#include "lockstep/backend/cpu/positions.hpp"
#include "lockstep/backend/cpu/probabilities.hpp"
#include "lockstep/backend/cpu/random.hpp"
#include "lockstep/backend/cpu/reduce.hpp"
#include "lockstep/backend/cpu/resample.hpp"
#include "lockstep/backend/cpu/scan.hpp"
#include "lockstep/backend/cpu/softmax.hpp"
#include "lockstep/backend/cpu/softmax_backward.hpp"
#include "lockstep/backend/cpu/update.hpp"
#include "lockstep/core/modes.hpp"

namespace lockstep::detail::cpu {

/// A CPU device. Each kernel runs on the calling thread and ends before the call returns, so there
/// is nothing to wait for, and a fault is thrown at once. The only state is the allocator, which
/// has its own lock, so any number of threads may use one queue.
class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(Device device) : allocator_(device) {
    set_fused(&fused_kernels_);
    holdings_ = &allocator_.holdings();
  }

  CachingAllocator& allocator() { return allocator_; }

  void* allocate(std::size_t bytes) override { return allocator_.allocate(bytes, Use::tensor); }
  void release(void* block, std::size_t bytes) noexcept override {
    allocator_.release(block, bytes, Use::tensor);
  }
  MemoryStats memory_stats() override { return allocator_.stats(); }
  MemorySummary memory_summary() override { return allocator_.summary(allocator_.device()); }
  void reset_peak_memory() override { allocator_.reset_peak(); }
  void set_memory_limit(std::size_t bytes) override { allocator_.set_limit(bytes); }

  void upload(void* to, const void* host, std::size_t bytes) override { move(to, host, bytes); }
  void download(void* host, const void* from, std::size_t bytes) override {
    move(host, from, bytes);
  }
  void start_copy_from(void* to, Queue& /*source*/, const void* from, std::size_t bytes) override {
    move(to, from, bytes);
  }
  void synchronize() override {}
  bool defers_faults() const override { return false; }
  void read_fault(float* flag) override { *flag = 0; }
  void* native_stream() override { return nullptr; }
  void borrow(const char* /*operation*/, const void* /*data*/, void* /*writer*/) override {}
  void lend(void* /*reader*/) override {}
  bool finish_work() noexcept override { return true; }

  void fill(const View& out, Scalar value) override { run<cpu::fill>(out, value); }
  void copy(const View& out, const View& in) override { run<cpu::copy>(out, in); }
  void map(int function, const View& out, std::span<const Operand> operands) override {
    run<cpu::map>(function, out, operands);
  }
  void sequence(const View& out, Scalar start, Scalar step) override {
    run<cpu::sequence>(out, start, step);
  }
  void random(const View& out, const Draw& draw) override { run<cpu::random>(out, draw); }
  void reduce(Reduce kind, const View& out, const View& in) override {
    run<cpu::reduce>(kind, out, in);
  }
  void scan(const View& out, const View* factors, const View* terms, bool reversed) override {
    run<cpu::scan>(out, factors, terms, reversed);
  }
  void top_indices(const View& out, const View& in, int dim, bool greatest,
                   bool nan_wins) override {
    run<cpu::top_indices>(out, in, dim, greatest, nan_wins);
  }
  void softmax(const View& out, const View& in, bool log) override {
    run<cpu::softmax>(out, in, log);
  }
  void softmax_backward(const View& dx, const View& grad, const View& y, bool log) override {
    run<cpu::softmax_backward>(dx, grad, y, log);
  }
  void gather(const View& out, const View& in, int dim, const View& index,
              const char* operation) override {
    run<cpu::gather>(out, in, dim, index, operation);
  }
  void scatter_add(const View& out, const View& in, int dim, const View& index,
                   const char* operation) override {
    run<cpu::scatter_add>(out, in, dim, index, operation);
  }
  void put(const View& out, const View& in, int dim, const View& index, bool accumulates,
           const char* operation) override {
    run<cpu::put>(out, in, dim, index, accumulates, operation);
  }
  void flat_index(const View& out, const View* outer, const View& index, std::int64_t size,
                  const char* operation) override {
    run<cpu::flat_index>(out, outer, index, size, operation);
  }
  void nonzero(const View& out, const View& mask) override { run<cpu::nonzero>(out, mask); }
  void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) override {
    run<cpu::matmul>(out, a, b, epilogue);
  }
  void conv_forward(const View& y, const View& x, const View& weight, const ConvGeometry& geometry,
                    const Epilogue& epilogue) override {
    if (x.dims() == 5) return run<cpu::conv3d_forward>(y, x, weight, geometry, epilogue);
    run<cpu::conv_forward>(y, x, weight, geometry, epilogue);
  }
  void conv_backward_data(const View& dx, const View& dy, const View& weight,
                          const ConvGeometry& geometry) override {
    if (dx.dims() == 5) return run<cpu::conv3d_backward_data>(dx, dy, weight, geometry);
    run<cpu::conv_backward_data>(dx, dy, weight, geometry);
  }
  void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                            const ConvGeometry& geometry) override {
    if (x.dims() == 5) return run<cpu::conv3d_backward_filter>(dweight, dy, x, geometry);
    run<cpu::conv_backward_filter>(dweight, dy, x, geometry);
  }
  void max_pool(const View& y, const View& winners, const View& x,
                const PoolGeometry& geometry) override {
    run<cpu::max_pool>(y, winners, x, geometry);
  }
  void max_pool_backward(const View& dx, const View& dy, const View& winners,
                         const PoolGeometry& geometry) override {
    run<cpu::max_pool_backward>(dx, dy, winners, geometry);
  }
  void max_pool_select(const View& y, const View& x, const View& winners,
                       const PoolGeometry& geometry) override {
    run<cpu::max_pool_select>(y, x, winners, geometry);
  }
  void resample(const View& out, const View& in, const Band& rows, const Band& columns) override {
    run<cpu::resample>(out, in, rows, columns);
  }
  void grid_sample(const View& y, const View& x, const View& grid,
                   const GridSampling& sampling) override {
    run<cpu::grid_sample>(y, x, grid, sampling);
  }
  void grid_sample_backward(const View* dx, const View* dgrid, const View& dy, const View* x,
                            const View& grid, const GridSampling& sampling) override {
    run<cpu::grid_sample_backward>(dx, dgrid, dy, x, grid, sampling);
  }
  void check_probabilities(const View& x) override { run<cpu::check_probabilities>(x); }
  void norm_moments(const View& moments, int part, const View& x) override {
    run<cpu::norm_moments>(moments, part, x);
  }
  void norm_forward(const View& y, const View& statistics, const NormForward& in) override {
    run<cpu::norm_forward>(y, statistics, in);
  }
  void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                          const NormBackward& in) override {
    run<cpu::norm_backward_sums>(sums, dweight, dbias, in);
  }
  void norm_backward(const View& dx, const View* dresidual, const View* sums,
                     const NormBackward& in) override {
    run<cpu::norm_backward>(dx, dresidual, sums, in);
  }
  void cross_entropy(const View& rows, const View& statistics, const CrossEntropy& in) override {
    run<cpu::cross_entropy>(rows, statistics, in);
  }
  void cross_entropy_backward(const View& dlogits, const View& grad, const View& statistics,
                              const CrossEntropy& in) override {
    run<cpu::cross_entropy_backward>(dlogits, grad, statistics, in);
  }
  void sum_squares(const View& out, const TensorList& list) override {
    run<cpu::sum_squares>(out, list);
  }
  void clip(const TensorList& list, const View& norm, double max_norm) override {
    run<cpu::clip>(list, norm, max_norm);
  }
  void scale(const TensorList& list, const View& factor) override { run<cpu::scale>(list, factor); }
  void update(DType dtype, const UpdateRule& rule, std::span<const UpdateEntry> entries,
              const float* skip_flag) override {
    run<cpu::update>(dtype, rule, entries, skip_flag);
  }

 private:
  /// Runs a kernel, with this device's allocator as the source of its `Scratch` memory.
  template <auto Kernel, class... Arguments>
  void run(const Arguments&... arguments) {
    const Scoped source(scratch_source(), &allocator_);
    Kernel(arguments...);
  }

  static void move(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  CachingAllocator allocator_;
  CpuFusedKernels fused_kernels_{allocator_};
};

}  // namespace lockstep::detail::cpu
