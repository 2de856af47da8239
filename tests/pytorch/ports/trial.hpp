#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "../../support/warnings.hpp"
#include "pytorch/request.hpp"

// Each .cpp file here has training programs as a user would write them, and the .py file of the
// same name has them in PyTorch. test_ports.py runs both.
namespace peer::ports {

using indexing::None, indexing::Slice;
using Real = Tensor<double>;
using Indices = Tensor<std::int64_t>;

constexpr int steps = 5;

/// Gives a program PyTorch's weights and data, and collects what is to be compared.
class Trial {
 public:
  explicit Trial(Request& request) : request_(request) {}

  template <class T = double>
  Tensor<T> data(const char* name) {
    return request_.tensor<T>(name);
  }

  /// Saves the module's own first state, and loads PyTorch's. The draws then start again.
  template <class M>
  DataParallel<M> wrap(const std::string& name, M bare) {
    DataParallel net(std::move(bare), {.devices = test::replicas(int(request_.n("devices")))});
    save(path(name + ".own"), net);
    load(path(name + ".first"), net);
    manual_seed(0);
    return net;
  }

  /// Is `net.run`, after a `check_parallel` if the request asks for that.
  template <class M, class Function, class... Arguments>
  auto run(DataParallel<M>& net, const Function& function, const Arguments&... arguments) {
    if (request_.flag("check")) {
      const CheckParallelResult result = check_parallel(net.module(), function, arguments...);
      if (!result) throw Error(result.message);
    }
    return net.run(function, arguments...);
  }

  /// Takes a step of the optimizer on the function's loss, and records that.
  template <class M, class... Arguments>
  void step(optim::Optimizer& optimizer, DataParallel<M>& net, const Arguments&... arguments) {
    optimizer.zero_grad();
    const Real loss = run(net, arguments...);
    loss.backward();
    optimizer.step();
    record(loss);
  }

  void record(const Real& value) { request_.reply(std::to_string(records_++), value.detach()); }

  template <class Model>
  void finish(const std::string& name, const Model& model) {
    save(path(name + ".last"), model);
  }

 private:
  std::string path(const std::string& name) const { return request_.text("folder") + "/" + name; }

  Request& request_;
  int records_ = 0;
};

/// Adds a handler for each program. A warning counts as a failure.
inline bool add_programs(const std::map<std::string, void (*)(Trial&)>& programs) {
  for (const auto& entry : programs) {
    handlers_for<double>()["port." + entry.first] = [program = entry.second](Request& request) {
      Trial trial(request);
      const std::string warnings = test::warnings_from([&] { program(trial); });
      if (!warnings.empty()) throw Error(warnings);
    };
  }
  return true;
}

}  // namespace peer::ports
