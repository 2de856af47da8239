#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "files.hpp"

namespace gpt2 {

inline constexpr const char* cure_of_divergence =
    "lower --lr, and name a new --checkpoint if the run has one";

/// Writes each step's rate and loss to a CSV file. Reading a loss waits for its device, so the
/// losses stay there until `flush`.
class LossLog {
 public:
  /// Keeps the file's rows of the first `steps_done` steps. Without a path nothing is written.
  LossLog(std::optional<std::filesystem::path> path, std::int64_t steps_done)
      : path_(std::move(path)) {
    if (!path_) return;
    std::string kept = "step,lr,loss\n";
    std::ifstream earlier(*path_);
    for (std::string row; std::getline(earlier, row);) {
      const std::int64_t step = std::strtoll(row.c_str(), nullptr, 10);
      if (step >= 1 && step <= steps_done) kept += row + '\n';
    }
    write_file(*path_, kept);
  }

  void add(std::int64_t step, double lr, const lockstep::Tensor<float>& loss) {
    rows_.push_back({step, lr, loss});
  }

  /// Throws at the first loss that is not finite.
  void flush() {
    for (const auto& [step, lr, loss] : std::exchange(rows_, {})) {
      const double value = loss.item();
      char row[80];
      std::snprintf(row, sizeof row, "%lld,%.6g,%.9g\n", static_cast<long long>(step), lr, value);
      if (path_) write_file(*path_, row, std::ios::app);
      if (std::isfinite(value)) continue;
      throw std::runtime_error("the loss of step " + std::to_string(step) + " is " +
                               std::to_string(value) + "; " + cure_of_divergence);
    }
  }

 private:
  struct Row {
    std::int64_t step;
    double lr;
    lockstep::Tensor<float> loss;
  };

  std::optional<std::filesystem::path> path_;
  std::vector<Row> rows_;
};

}  // namespace gpt2
