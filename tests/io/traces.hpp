#pragma once

#include <doctest.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "io/files.hpp"
#include "lockstep/core/device.hpp"
#include "lockstep/io/json.hpp"

namespace lockstep::test {

/// A trace file, as a viewer would show it.
class TraceFile {
 public:
  /// Times are in nanoseconds.
  struct Span {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t bytes = 0;
  };

  explicit TraceFile(const std::string& path) {
    const std::string text = contents_of(path);
    detail::io::JsonReader json(text);
    std::string key;
    for (json.begin_object(); json.next_key(key);) {
      if (key != "traceEvents") {
        other_data = json.skip();
        continue;
      }
      for (json.begin_array(); json.next_element();) {
        Fields fields;
        read_fields(json, "", fields);
        add(fields);
      }
    }
    json.finish();
  }

  std::vector<Span> find(Device device, const std::string& row, const std::string& name) const {
    const auto found = spans_.find(device.str() + "/" + row + "/" + name);
    return found != spans_.end() ? found->second : std::vector<Span>{};
  }

  Span only(Device device, const std::string& row, const std::string& name) const {
    const std::vector<Span> found = find(device, row, name);
    REQUIRE_MESSAGE(found.size() == 1, name, " of ", row, " on ", device.str());
    return found.front();
  }

  bool empty() const { return spans_.empty(); }

  std::string other_data;

 private:
  using Fields = std::map<std::string, std::string>;

  static void read_fields(detail::io::JsonReader& json, const std::string& prefix, Fields& fields) {
    std::string key;
    for (json.begin_object(); json.next_key(key);) {
      if (json.peek() == '{') {
        read_fields(json, key + ".", fields);
      } else {
        fields[prefix + key] = json.peek() == '"' ? json.string() : std::string(json.skip());
      }
    }
  }

  void add(const Fields& event) {
    const std::string& process = event.at("pid");
    const std::string thread = process + "/" + event.at("tid");
    if (event.at("ph") == "M") {
      names_[event.at("name") == "process_name" ? process : thread] = event.at("args.name");
      return;
    }
    const auto nanoseconds = [&](const char* key) {
      return std::llround(std::stod(event.at(key)) * 1000);
    };
    spans_[names_.at(process) + "/" + names_.at(thread) + "/" + event.at("name")].push_back(
        {nanoseconds("ts"), nanoseconds("ts") + nanoseconds("dur"),
         event.contains("args.bytes") ? std::stoll(event.at("args.bytes")) : 0});
  }

  Fields names_;
  std::map<std::string, std::vector<Span>> spans_;
};

}  // namespace lockstep::test
