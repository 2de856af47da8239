#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

// Files of published models, from Hugging Face or the mirror that HF_ENDPOINT names.
namespace example {

inline std::string environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Without a shell, so that no argument is ever read as a command.
inline bool run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

/// Downloads the file once, into ~/.cache/lockstep/models.
inline std::filesystem::path hub_file(const std::string& repository, const std::string& name) {
  namespace fs = std::filesystem;
  const fs::path cache = environment("XDG_CACHE_HOME", environment("HOME", ".") + "/.cache");
  fs::path path = cache / "lockstep/models" / repository / name;
  if (fs::exists(path)) return path;

  const std::string address = environment("HF_ENDPOINT", "https://huggingface.co") + "/" +
                              repository + "/resolve/main/" + name;
  std::cout << "Downloading " << address << '\n' << std::flush;
  fs::create_directories(path.parent_path());
  const std::string partial = path.string() + "." + std::to_string(getpid());
  if (!run_program({"curl", "--fail", "--location", "--silent", "--show-error", "--connect-timeout",
                    "30", "--speed-time", "60", "--output", partial, "--url", address})) {
    fs::remove(partial);
    throw std::runtime_error("cannot download " + address + " with curl; put a copy at " +
                             path.string());
  }
  fs::rename(partial, path);
  return path;
}

/// The names of ImageNet's classes, from a published configuration's lines `"8": "hen",`.
inline std::vector<std::string> imagenet_classes() {
  std::ifstream file(hub_file("microsoft/resnet-50", "config.json"));
  std::vector<std::string> names;
  for (std::string line; std::getline(file, line);) {
    const std::string key = '"' + std::to_string(names.size()) + "\": \"";
    if (line.find(key) == std::string::npos) continue;
    line.erase(0, line.find(key) + key.size());
    names.push_back(line.substr(0, line.find_first_of(",\"")));
  }
  return names;
}

}  // namespace example
