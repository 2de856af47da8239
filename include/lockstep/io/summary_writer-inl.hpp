#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/default_group.hpp"
#include "lockstep/io/summary_writer.hpp"
#include "lockstep/io/tensorboard/histogram.hpp"
#include "lockstep/io/tensorboard/image.hpp"
#include "lockstep/io/tensorboard/log.hpp"
#include "lockstep/io/utf8.hpp"

namespace lockstep {
namespace detail::tensorboard {

LOCKSTEP_INLINE Bins::Bins(const char* name) {
  if (std::string_view(name) == "tensorflow") return;
  fail("add_histogram: bins is '", name, "'; give 'tensorflow', a number, or a list of edges");
}

LOCKSTEP_INLINE Bins::Bins(int number) : count(number) {
  if (number >= 1 && number <= 1'000'000) return;
  fail("add_histogram: bins is ", number, "; give a number from 1 to 1000000");
}

LOCKSTEP_INLINE Bins::Bins(const std::vector<double>& list) : edges(list) {
  const auto is_finite = [](double edge) { return std::isfinite(edge); };
  if (list.size() >= 2 && std::ranges::all_of(list, is_finite) && std::ranges::is_sorted(list)) {
    return;
  }
  fail("add_histogram: the ", list.size(), " edges in bins are not a list of bins; give at least ",
       "two finite numbers, in ascending order");
}

LOCKSTEP_INLINE Bins::Bins(std::initializer_list<double> list) : Bins(std::vector<double>(list)) {}

/// Checks what all kinds of point have. TensorBoard stops reading a file at an invalid tag.
inline Point checked_point(const char* operation, const std::string& tag, std::int64_t step,
                           std::optional<double> walltime) {
  refuse_inside_replica(operation, "return the value from run(), and log that");
  if (tag.empty()) fail(operation, ": the tag is empty; give a name, such as 'train/loss'");
  for (std::size_t at = 0, bytes = 0; at < tag.size(); at += bytes) {
    bytes = io::utf8_length(std::string_view(tag).substr(at));
    if (bytes > 0) continue;
    fail(operation, ": the tag is not UTF-8 after '", tag.substr(0, at), "'; convert it to UTF-8");
  }
  if (walltime && !std::isfinite(*walltime)) {
    fail(operation, ": the walltime is ", *walltime, "; give seconds since 1970, or none for now");
  }
  return {tag, step, walltime.value_or(wall_time())};
}

inline void add_picture(Log* log, const char* operation, const Point& point, const Array& images,
                        const std::string& dataformats) {
  const ImageGrid grid(operation, images, dataformats);
  if (log != nullptr) log->add(operation, point, grid.summary());
}

}  // namespace detail::tensorboard

LOCKSTEP_INLINE SummaryWriter::SummaryWriter(const Path& log_dir,
                                             const SummaryWriterOptions& options)
    : group_(detail::DefaultGroup::chosen(options.group)) {
  if (options.max_queue < 1 || options.max_queue > 1'000'000 || !(options.flush_secs >= 0)) {
    detail::fail("SummaryWriter: max_queue is ", options.max_queue, " and flush_secs is ",
                 options.flush_secs, "; give 1 to 1000000 scalars, and 0 or more seconds");
  }
  if (log_dir.str().empty()) detail::fail("SummaryWriter: the folder's name is empty; give one");
  if (detail::DefaultGroup::unless(group_).rank() != 0) return;
  log_ = std::make_shared<detail::tensorboard::Log>(log_dir.str(), options.filename_suffix,
                                                    options.max_queue, options.flush_secs);
}

LOCKSTEP_INLINE detail::tensorboard::Log* SummaryWriter::own_log() const {
  if (detail::DefaultGroup::unless(group_).rank() == 0) return log_.get();
  // A writer that was made before the group has started a file in every process.
  if (log_ != nullptr) log_->remove_if_empty();
  return nullptr;
}

LOCKSTEP_INLINE void SummaryWriter::add_scalar(const std::string& tag,
                                               const detail::Logged& scalar_value,
                                               std::int64_t global_step,
                                               std::optional<double> walltime) {
  const auto point = detail::tensorboard::checked_point("add_scalar", tag, global_step, walltime);
  detail::io::check_one_element("add_scalar", tag, scalar_value);
  if (auto* log = own_log()) log->add_scalar(point, scalar_value);
}

LOCKSTEP_INLINE void SummaryWriter::add_image(const std::string& tag, const AnyTensor& img_tensor,
                                              std::int64_t global_step,
                                              const AddImageOptions& options) {
  add_picture(own_log(), "add_image",
              detail::tensorboard::checked_point("add_image", tag, global_step, options.walltime),
              detail::var(img_tensor).array(),
              options.dataformats.empty() ? "CHW" : options.dataformats);
}

LOCKSTEP_INLINE void SummaryWriter::add_images(const std::string& tag, const AnyTensor& img_tensor,
                                               std::int64_t global_step,
                                               const AddImageOptions& options) {
  add_picture(own_log(), "add_images",
              detail::tensorboard::checked_point("add_images", tag, global_step, options.walltime),
              detail::var(img_tensor).array(),
              options.dataformats.empty() ? "NCHW" : options.dataformats);
}

LOCKSTEP_INLINE void SummaryWriter::add_histogram(const std::string& tag, const AnyTensor& values,
                                                  std::int64_t global_step,
                                                  const AddHistogramOptions& options) {
  const auto point =
      detail::tensorboard::checked_point("add_histogram", tag, global_step, options.walltime);
  if (values.numel() == 0) {
    detail::fail<ShapeError>("add_histogram: '", tag, "' has shape ", values.shape(),
                             "; give at least one value");
  }
  if (options.max_bins.value_or(1) < 1) {
    detail::fail("add_histogram: max_bins is ", *options.max_bins, "; give at least 1, or none");
  }
  auto* log = own_log();
  if (log == nullptr) return;
  log->add(
      "add_histogram", point,
      detail::tensorboard::histogram_summary(tag, detail::var(values).array(), options.bins.count,
                                             options.bins.edges, options.max_bins));
}

LOCKSTEP_INLINE void SummaryWriter::flush() {
  if (log_ != nullptr) log_->flush();
}

LOCKSTEP_INLINE void SummaryWriter::close() {
  if (log_ != nullptr) log_->close();
}

}  // namespace lockstep
