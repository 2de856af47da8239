#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/data/mapped_file.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void MappedFile::expect_random_reads() const {
  if (size_ > 0) ::madvise(start_, size_, MADV_RANDOM);
}

LOCKSTEP_INLINE void MappedFile::fetch(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.data()) % page;
  void* first = const_cast<std::byte*>(part.data()) - lead;
  const std::size_t length = lead + part.size();
  // One request for all the pages spares a wait for each.
  if (length > page) ::madvise(first, length, MADV_WILLNEED);
  bool is_lost = false;
#ifdef MADV_POPULATE_READ
  // This fails where touching the pages would raise SIGBUS. Linux before 5.14 answers EINVAL.
  is_lost = ::madvise(first, length, MADV_POPULATE_READ) != 0 && errno == EFAULT;
#endif
  // The file is found by its path, since a descriptor for each of a thousand shards would be more
  // than a process may have. If the path now names another file, the mapping keeps the old one.
  struct stat now{};
  if (::stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev &&
      now.st_ino == status_.st_ino && now.st_size < status_.st_size) {
    fail(label_, " has shrunk from ", size_, " to ", now.st_size, " bytes while it was in use; ",
         "write new data under another name, and then rename it");
  }
  if (is_lost) {
    fail(label_, " cannot be read at byte ", part.data() - bytes().data(), "; it has shrunk ",
         "while it was in use, or its disk has failed");
  }
}

}  // namespace lockstep::detail
