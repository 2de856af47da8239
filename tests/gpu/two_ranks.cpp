// One of two processes that are two NCCL ranks on the same card; two_ranks.sh starts them.
// It asks the back end directly, so that it needs no MPI to link the processes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/builtin.hpp"

namespace ls = lockstep;
using ls::Seconds;
using ls::detail::Array;
using ls::detail::Clock;
using ls::detail::fail;
using ls::detail::Overlap;

namespace {

constexpr ls::Device gpu(ls::DeviceKind::cuda, 0);
constexpr Seconds patience{60};

// NCCL chooses its protocol by size. In floats, these are a batch norm's statistics, a length that
// divides among no channels evenly, and a bucket of gradients.
constexpr std::int64_t small = 128;
constexpr std::int64_t uneven = 65'537;
constexpr std::int64_t bucket = (25 << 20) / sizeof(float);

/// This process's rank, and the folder through which it talks to the other one outside NCCL.
class Rank {
 public:
  Rank(int number, std::filesystem::path folder) : number_(number), folder_(std::move(folder)) {
    ls::detail::Backend& backend = ls::detail::backend_of(gpu);
    backend.queue(gpu.index());  // This says best why there is no GPU.
    if (number_ == 0) std::cout << backend.describe() << '\n';
    const std::string own = number_ == 0 ? backend.new_unique_id() : "";
    const std::string other = exchange("id", own);
    communicator_ = backend.init_rank(
        {&gpu, 1}, {.unique_id = number_ == 0 ? own : other, .first_rank = number_, .ranks = 2},
        patience);
  }

  int number() const { return number_; }
  ls::detail::Communicator& communicator() const { return *communicator_; }

  void sum(const Array& array, Overlap overlap, Seconds timeout) const {
    const ls::detail::View views[] = {array};
    communicator_->all_reduce(views, overlap, timeout);
  }

  /// Leaves `text` in a file for the other rank, and waits for the other rank's.
  std::string exchange(const std::string& name, const std::string& text = "") const {
    const auto file_of = [&](int rank) { return folder_ / (name + '.' + std::to_string(rank)); };
    const std::filesystem::path draft = file_of(number_) += ".draft";
    if (!(std::ofstream(draft, std::ios::binary) << text << std::flush)) {
      fail("cannot write ", draft, "; name a folder that exists");
    }
    std::filesystem::rename(draft, file_of(number_));

    const Clock::time_point deadline = ls::detail::deadline_after(patience);
    while (!std::filesystem::exists(file_of(1 - number_))) {
      if (Clock::now() > deadline) {
        fail("rank ", 1 - number_, " did not write its '", name, "' within ", patience.count(),
             " s; see its own output");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    std::ifstream file(file_of(1 - number_), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
  }

  /// Frees the communicator. NCCL takes a rank that leaves early for one that has died.
  void close() {
    exchange("end");
    communicator_.reset();
    ls::detail::backend_of(gpu).empty_cache();
  }

 private:
  int number_;
  std::filesystem::path folder_;
  std::unique_ptr<ls::detail::Communicator> communicator_;
};

/// What a rank holds at index `i`. Neither rank's term is zero, and their sum is exact in `float`.
std::int64_t term(int rank, std::int64_t i) {
  return rank == 0 ? 1 + i % 251 : 256 * (1 + i % 241);
}

template <class T>
Array terms_of(int rank, std::int64_t length) {
  std::vector<T> values(static_cast<std::size_t>(length));
  for (std::int64_t i = 0; i < length; ++i) values[i] = static_cast<T>(term(rank, i));
  Array array = ls::detail::empty_array({length}, ls::detail::dtype_of<T>, gpu);
  array.queue().upload(array.data, values.data(), values.size() * sizeof(T));
  return array;
}

/// Throws unless `array` holds the terms of rank 0 times `first`, and those of rank 1 times
/// `second`, added up.
template <class T>
void expect(const char* what, const Array& array, std::int64_t first, std::int64_t second) {
  std::vector<T> values(static_cast<std::size_t>(array.numel()));
  array.queue().download(values.data(), array.data, values.size() * sizeof(T));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const auto right = static_cast<T>(first * term(0, i) + second * term(1, i));
    if (values[i] == right) continue;
    fail(what, " of ", values.size(), " elements of ", sizeof(T), " bytes left ", values[i],
         " at index ", i, ", not ", right);
  }
}

template <class T>
void check_values_of(const Rank& rank, std::int64_t length) {
  for (const Overlap overlap : {Overlap::no, Overlap::yes}) {
    const Array array = terms_of<T>(rank.number(), length);
    rank.sum(array, overlap, patience);
    if (overlap == Overlap::yes) rank.communicator().wait();
    expect<T>(overlap == Overlap::yes ? "an overlapped all-reduce" : "an all-reduce", array, 1, 1);
  }
  for (const int root : {0, 1}) {
    const Array array = terms_of<T>(rank.number(), length);
    const ls::detail::View views[] = {array};
    rank.communicator().broadcast(views, root, patience);
    expect<T>("a broadcast", array, 1 - root, root);
  }
  std::cout << "rank " << rank.number() << ": the sums and broadcasts of " << length
            << " elements of " << sizeof(T) << " bytes are right\n";
}

void check_values(Rank& rank) {
  for (const std::int64_t length : {std::int64_t{1}, small, uneven, bucket}) {
    check_values_of<float>(rank, length);
  }
  check_values_of<double>(rank, uneven);
  check_values_of<std::int64_t>(rank, uneven);
  rank.close();
}

/// Rank 1 stays alive but issues nothing more, so only the deadline can end rank 0's kernel.
void check_deadline(Rank& rank) {
  constexpr Seconds timeout{3};
  constexpr Seconds grace{12};
  check_values_of<float>(rank, small);  // Links the ranks for this size while both take part.
  rank.exchange("ready");
  if (rank.number() == 0) {
    const Array array = terms_of<float>(0, small);
    std::string message;
    const Clock::time_point start = Clock::now();
    try {
      rank.sum(array, Overlap::no, timeout);
      array.queue().synchronize();
    } catch (const ls::DeviceError& error) {
      message = error.what();
    }
    const Seconds waited = Clock::now() - start;
    if (message.empty()) fail("an all-reduce that rank 1 never issued ended without an error");
    std::cout << "rank 0: after " << waited.count() << " s: " << message << '\n';
    if (message.find("did not end within") == std::string::npos) {
      fail("that is not the error of a missed deadline");
    }
    if (waited < timeout || waited > timeout + grace) {
      fail("the error was due after ", timeout.count(), " to ", (timeout + grace).count(), " s");
    }
    if (!rank.communicator().is_broken()) fail("the communicator is not marked as broken");
    expect<float>("a copy after the abort", ls::detail::cloned(terms_of<float>(0, small)), 1, 0);
    std::cout << "rank 0: the GPU works after the abort\n";
  }
  rank.exchange("end");
}

/// Times the call that issues an all-reduce, and not the GPU's part: the two processes take turns
/// on the card, which says nothing about two cards. The bursts are short, so that no queue fills.
void time_the_host(Rank& rank) {
  constexpr int bursts = 50;
  constexpr int burst_length = 4;
  check_values_of<float>(rank, small);
  std::vector<double> microseconds;
  for (int burst = 0; burst < bursts; ++burst) {
    const Array array = terms_of<float>(rank.number(), small);
    for (int call = 0; call < burst_length; ++call) {
      const Clock::time_point start = Clock::now();
      rank.sum(array, Overlap::no, patience);
      microseconds.push_back(1e6 * Seconds(Clock::now() - start).count());
    }
    // Each sum after the first doubles the values.
    constexpr std::int64_t factor = 1 << (burst_length - 1);
    expect<float>("a burst of all-reduces", array, factor, factor);
  }
  std::ranges::sort(microseconds);
  const std::size_t count = microseconds.size();
  std::cout << std::fixed << std::setprecision(1) << "rank " << rank.number() << ": the host takes "
            << microseconds[count / 2] << " us to issue an all-reduce (the median of " << count
            << "; 80% lie between " << microseconds[count / 10] << " and "
            << microseconds[count * 9 / 10] << ")\n";
  rank.close();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(Rank&)> checks{
      {"values", check_values}, {"deadline", check_deadline}, {"host_time", time_the_host}};
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || !checks.contains(words[0]) || (words[1] != "0" && words[1] != "1")) {
    std::cerr << "usage: two_ranks values|deadline|host_time 0|1 FOLDER\n";
    return 2;
  }
  std::cout << std::unitbuf;  // A rank that is killed must not lose what it has printed.
  try {
    Rank rank(std::stoi(words[1]), words[2]);
    checks.at(words[0])(rank);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "rank " + words[1] + ": error: " + error.what() + '\n';
    return 1;
  }
}
