#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lockstep/data/cifar.hpp"
#include "lockstep/data/input.hpp"
#include "lockstep/data/mapped_file.hpp"
#include "lockstep/io/path.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep {
namespace detail {

/// Collects the records of CIFAR-10's binary files. A file has no header, and each record is a
/// label byte followed by a 32 x 32 plane each of red, green and blue.
class CifarRecords {
 public:
  void append(std::span<const std::byte> bytes, const std::string& label) {
    constexpr const char* format = "a binary batch of CIFAR-10";
    constexpr std::size_t record_size = 1 + 3 * 32 * 32;
    Input input(bytes, label);
    for (std::size_t count = 0;; ++count) {
      const std::span<const std::byte> record = input.take_up_to(record_size);
      if (record.empty() && count > 0) return;
      if (record.empty()) input.refuse_format(format, "it is empty");
      const auto category = std::to_integer<int>(record[0]);
      if (category > 9) {
        input.refuse_format(format, concat("record ", count, " has the label ", category,
                                           ", and labels go from 0 to 9"));
      }
      if (record.size() < record_size) {
        input.refuse("is truncated: record ", count, " has ", record.size(), " of its ",
                     record_size, " bytes; download or copy it again");
      }
      labels_.push_back(category);
      pixels_.insert(pixels_.end(), record.begin() + 1, record.end());
    }
  }

  void append_file(const std::string& path) {
    const MappedFile file("read_cifar10", path);
    append(file.bytes(), file.label());
  }

  data::LabelledImages images() const {
    const Shape shape{std::ssize(labels_), 3, 32, 32};
    const Var pixels = from_host(pixels_.data(), pixels_.size(), shape, DType::uint8, Device());
    return data::LabelledImages(typed<std::uint8_t>(pixels), tensor(labels_, Device()));
  }

 private:
  std::vector<std::byte> pixels_;
  std::vector<std::int64_t> labels_;
};

}  // namespace detail

namespace data {

LOCKSTEP_INLINE LabelledImages parse_cifar10(std::span<const std::byte> bytes) {
  detail::CifarRecords records;
  records.append(bytes, "parse_cifar10: the input");
  return records.images();
}

LOCKSTEP_INLINE LabelledImages read_cifar10(const Path& file) {
  detail::CifarRecords records;
  records.append_file(file.str());
  return records.images();
}

LOCKSTEP_INLINE LabelledImages read_cifar10(const Path& folder, Split split) {
  const std::string inner = detail::io::path_in(folder.str(), "cifar-10-batches-bin");
  const std::string batches = detail::io::is_folder(inner) ? inner : folder.str();
  detail::CifarRecords records;
  for (int batch = 1; batch <= (split == Split::train ? 5 : 1); ++batch) {
    const std::string name =
        split == Split::train ? detail::concat("data_batch_", batch, ".bin") : "test_batch.bin";
    const std::string plain = detail::io::path_in(batches, name);
    records.append_file(detail::io::is_file(plain + ".gz") ? plain + ".gz" : plain);
  }
  return records.images();
}

}  // namespace data
}  // namespace lockstep
