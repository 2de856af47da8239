#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/io/logged.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep {
namespace detail::tensorboard {

class Log;

/// A histogram's bins: a number of equal ones, a list of edges, or with neither the default ones.
struct Bins {
  Bins() = default;
  Bins(const char* name);
  Bins(int number);
  Bins(const std::vector<double>& list);
  Bins(std::initializer_list<double> list);

  int count = 0;
  std::vector<double> edges{};
};

}  // namespace detail::tensorboard

/// The options of a `SummaryWriter`.
struct SummaryWriterOptions {
  /// The most scalars that wait on GPUs before they are read and written, from 1 to 1,000,000.
  std::int64_t max_queue = 1000;
  /// A call of `add_scalar` reads the waiting scalars if none were read for so many seconds.
  double flush_secs = 1;
  std::string filename_suffix{};  ///< The end of the event file's name.
  /// Only this group's first process writes. The default is the newest `mpi::Group` that exists
  /// when the writer is made, or else when it writes. With `ProcessGroup()`, this process writes
  /// whatever its rank.
  std::optional<ProcessGroup> group{};
};

/// The options of `add_image` and `add_images`.
struct AddImageOptions {
  std::optional<double> walltime{};  ///< The point's time, in seconds since 1970; by default, now.
  /// A letter for each dimension, in any order: `H`, `W`, and optionally `C` and `N`. If it is
  /// empty, `add_image` takes `"CHW"` and `add_images` takes `"NCHW"`.
  std::string dataformats{};
};

/// The options of `add_histogram`.
struct AddHistogramOptions {
  /// The default, `"tensorflow"`, has bins that grow by a tenth from ±1e-12 to ±1e20. A number up
  /// to 1,000,000 gives equal bins from the least value to the greatest, and a list gives edges.
  detail::tensorboard::Bins bins{};
  std::optional<double> walltime{};  ///< The point's time, in seconds since 1970; by default, now.
  /// If there are more bins than this, each `bins / max_bins` neighbours are joined.
  std::optional<std::int64_t> max_bins{};
};

/// Writes scalars, images and histograms for TensorBoard. A tag is any UTF-8 text, and a slash in
/// it groups the charts. A point replaces those of its tag from its step on, also those of an
/// earlier run in the folder, so the curve of a resumed run does not double back.
///
/// All processes may make the same calls: the first one writes its own values, and none
/// communicates. Call it outside `run`, from any thread. Copies share one file.
///
///     SummaryWriter writer("runs/first");
///     writer.add_scalar("train/loss", loss, step);
class SummaryWriter {
 public:
  /// Makes the folder and its parents, and starts a new file in it. Throws if it cannot.
  explicit SummaryWriter(const Path& log_dir, const SummaryWriterOptions& options = {});

  /// Adds a point to a curve, as a `float`. The value is a number, a tensor of one element of any
  /// type, or the result of `clip_grad_norm`. One on the host is written at once. One on a GPU is
  /// copied there, and read with others after `flush_secs`, so that most calls do not wait.
  /// `walltime` is in seconds since 1970, and by default now.
  void add_scalar(const std::string& tag, const detail::Logged& scalar_value,
                  std::int64_t global_step = 0, std::optional<double> walltime = {});

  /// Adds an image, by default `[channels, height, width]`, with 1 to 4 channels: grey, grey and
  /// alpha, RGB or RGBA. `std::uint8_t` runs from 0 to 255 and other types from 0 to 1. Values
  /// beyond that are clamped, and NaN is 0. It waits for the device, and takes up to 2^28 values.
  void add_image(const std::string& tag, const AnyTensor& img_tensor, std::int64_t global_step = 0,
                 const AddImageOptions& options = {});

  /// Adds a batch of images, by default `[N, channels, height, width]`, as one with eight in a row.
  void add_images(const std::string& tag, const AnyTensor& img_tensor, std::int64_t global_step = 0,
                  const AddImageOptions& options = {});

  /// Adds a histogram of a tensor of any type, with at least one element. Values that are not
  /// finite as a `float` are left out, with a warning. It waits for the device.
  void add_histogram(const std::string& tag, const AnyTensor& values, std::int64_t global_step = 0,
                     const AddHistogramOptions& options = {});

  /// Reads the scalars that wait on GPUs, and writes them. All points so far then survive a kill.
  void flush();

  /// Flushes, waits for the disk, and closes the file. A later point starts a new one. Destroying
  /// the last copy does this too, but can only print an error.
  void close();

 private:
  /// Returns null in a process that does not write.
  detail::tensorboard::Log* own_log() const;

  std::optional<ProcessGroup> group_;
  std::shared_ptr<detail::tensorboard::Log> log_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/summary_writer-inl.hpp"
#endif
