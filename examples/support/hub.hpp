#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

// Files of published models, from Hugging Face or the mirror that HF_ENDPOINT names.
namespace example {

inline std::string environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Runs a program and returns what it printed, or nothing if it failed. No shell takes part, so no
/// argument is ever read as a command.
inline std::optional<std::string> output_of(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return std::nullopt;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  for (char c = 0; read(ends[0], &c, 1) == 1;) output += c;
  close(ends[0]);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child || status != 0) return std::nullopt;
  return output;
}

/// A file of a published model, pinned so that every run gets the same bytes.
struct HubFile {
  const char* repository;
  const char* revision;  ///< The hash of a commit.
  const char* name;
  const char* sha256;
};

/// Returns the file's path under ~/.cache/lockstep/models, and downloads it if it is not there. A
/// download gets that path only once its SHA-256 is right, so a cached file is not checked again.
inline std::filesystem::path hub_file(const HubFile& file, std::ostream& log = std::cout) {
  namespace fs = std::filesystem;
  const fs::path cache = environment("XDG_CACHE_HOME", environment("HOME", ".") + "/.cache");
  fs::path path = cache / "lockstep/models" / file.repository / file.revision / file.name;
  if (fs::exists(path)) return path;

  const std::string address = environment("HF_ENDPOINT", "https://huggingface.co") + "/" +
                              file.repository + "/resolve/" + file.revision + "/" + file.name;
  log << "Downloading " << address << '\n' << std::flush;
  fs::create_directories(path.parent_path());
  const std::string partial = path.string() + "." + std::to_string(getpid());
  const auto fail = [&](const std::string& message) {
    fs::remove(partial);
    throw std::runtime_error(message);
  };
  if (!output_of({"curl", "--fail", "--location", "--silent", "--show-error", "--connect-timeout",
                  "30", "--speed-time", "60", "--output", partial, "--url", address})) {
    fail("cannot download " + address + " with curl; put a copy at " + path.string());
  }
  // Without --zero, a backslash or a newline in the path would put a backslash before the sum.
  const auto printed = output_of({"sha256sum", "--zero", "--", partial});
  if (!printed) fail("cannot check " + address + " with sha256sum; put a copy at " + path.string());
  const std::string sum = printed->substr(0, printed->find(' '));
  if (sum != file.sha256) {
    fail(address + " has the wrong checksum: its SHA-256 is " + sum + ", not " + file.sha256 +
         "; try again, or set HF_ENDPOINT to a mirror");
  }
  fs::rename(partial, path);
  return path;
}

/// Returns the class names in a model's config.json, by index. Of synonyms such as "tench, Tinca
/// tinca" it keeps the first.
inline std::vector<std::string> class_labels(const std::filesystem::path& config) {
  try {
    const nlohmann::json labels = nlohmann::json::parse(std::ifstream(config)).at("id2label");
    std::vector<std::string> names;
    while (names.size() < labels.size()) {
      const auto synonyms = labels.at(std::to_string(names.size())).get<std::string>();
      names.push_back(synonyms.substr(0, synonyms.find(',')));
    }
    return names;
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error("cannot read id2label from " + config.string() + ": " + error.what());
  }
}

}  // namespace example
