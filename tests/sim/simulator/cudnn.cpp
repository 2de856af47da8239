// cuDNN's backend API. The real library validates every descriptor and chooses the engines, for a
// description of a card in place of a handle.

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "card.hpp"
#include "choices.hpp"
#include "cudnn_graph.hpp"
#include "library.hpp"

#define REAL(name) LOCKSTEP_SIM_REAL(LOCKSTEP_SIM_CUDNN, name)

using namespace lockstep::sim;

struct cudnnContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace {

struct Library {
  Handles<cudnnContext> handles;
  std::map<cudnnBackendDescriptor_t, std::shared_ptr<Descriptor>> descriptors;
  /// By engine configuration, and by plan. The numerics are read when a configuration is set.
  std::map<cudnnBackendDescriptor_t, Engine> engines;
  cudnnBackendDescriptor_t device = nullptr;
  std::optional<std::vector<EngineRun>> runs;
};

Library& library() { return immortal<Library>(); }

/// cuDNN looks for the driver once and by name, and so finds the stand-in if that is loaded first.
void load_driver() {
  [[maybe_unused]] static auto* const loaded =
      real_function<void()>(LOCKSTEP_SIM_LIBCUDA, "cuInit");
}

template <class Body>
cudnnStatus_t cudnn_call(const char* function, const Body& body) {
  return vendor_call(function, CUDNN_STATUS_INTERNAL_ERROR, [&] {
    load_driver();
    return body();
  });
}

const std::shared_ptr<Descriptor>& record_of(cudnnBackendDescriptor_t descriptor) {
  const auto found = library().descriptors.find(descriptor);
  require(found != library().descriptors.end(), "the descriptor does not exist");
  return found->second;
}

void expect(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses the simulator with status ", status);
}

void attach_device(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name) {
  cudnnBackendDescriptor_t& device = library().device;
  if (device == nullptr) {
    const std::string json = description_for_cudnn();
    expect(REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device));
    expect(REAL(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                          CUDNN_TYPE_CHAR, std::ssize(json), json.data()));
    expect(REAL(cudnnBackendFinalize)(device));
  }
  expect(REAL(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                        static_cast<void*>(&device)));
}

std::size_t element_bytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN: return sizeof(bool);
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;  // A float, or an enumeration.
  }
}

Engine engine_of(cudnnBackendDescriptor_t configuration) {
  cudnnBackendDescriptor_t engine = nullptr;
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  std::int64_t count = 0;
  expect(REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  expect(REAL(cudnnBackendGetAttribute)(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                        static_cast<void*>(&engine)));
  std::int64_t index = 0;
  expect(REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                                        &count, &index));
  expect(REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                        CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), &count,
                                        notes.data()));
  std::array<cudnnBackendBehaviorNote_t, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT> behaviours{};
  std::int64_t behaviour_count = 0;
  expect(REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                        CUDNN_TYPE_BEHAVIOR_NOTE, std::ssize(behaviours),
                                        &behaviour_count, behaviours.data()));
  expect(REAL(cudnnBackendDestroyDescriptor)(engine));
  const auto has = [&](auto note) { return std::count(&notes[0], &notes[0] + count, note) > 0; };
  return {.index = index,
          .uses_tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
          .rounds_to_tf32 = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ||
                            has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS),
          .is_nondeterministic = has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
          .keeps_nan = has(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP),
          .is_compiled_at_run_time = std::count(&behaviours[0], &behaviours[0] + behaviour_count,
                                                CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0};
}

/// A configuration comes from the heuristics, or is made from an engine that its caller has named.
const Descriptor& graph_of(const Descriptor& plan) {
  const Descriptor& configuration = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  if (!configuration.parts.contains(CUDNN_ATTR_ENGINECFG_ENGINE)) {
    return configuration.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  }
  return configuration.part(CUDNN_ATTR_ENGINECFG_ENGINE).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
}

/// Compiling takes a second a plan. Convolutions have other engines, so theirs are refused.
bool is_worth_compiling(const Descriptor& plan) {
  return std::ranges::any_of(graph_of(plan).parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS),
                             [](const auto& operation) {
                               return operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
                             });
}

void note_finished_plan(cudnnBackendDescriptor_t plan) {
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  expect(REAL(cudnnBackendGetAttribute)(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                        CUDNN_TYPE_INT64, 1, &count, &bytes));
  library().engines[plan].workspace_bytes = static_cast<std::size_t>(bytes);
  library().engines[plan].device = current_device();
  ++machine().counters.plans_built;
}

}  // namespace

std::vector<EngineRun> lockstep::sim::engines_run_by(const std::function<void()>& action) {
  const auto swap = [](std::optional<std::vector<EngineRun>> next) {
    const std::scoped_lock lock(machine().mutex);
    return std::exchange(library().runs, std::move(next)).value_or(std::vector<EngineRun>{});
  };
  swap(std::vector<EngineRun>{});
  action();
  return swap(std::nullopt);
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }

void cudnnGetLastErrorString(char* message, size_t size) {
  REAL(cudnnGetLastErrorString)(message, size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return cudnn_call(__func__, [&] { *handle = library().handles.create(); });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call(__func__, [&] { library().handles.destroy(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call(__func__, [&] { library().handles.use(handle).stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return cudnn_call(__func__, [&] {
    const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, descriptor);
    if (status != CUDNN_STATUS_SUCCESS) return status;
    library().descriptors[*descriptor] =
        std::make_shared<Descriptor>(Descriptor{.type = type, .handle = *descriptor});
    return status;
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return cudnn_call(__func__, [&] {
    require(library().descriptors.erase(descriptor) == 1, "the descriptor does not exist");
    library().engines.erase(descriptor);
    return REAL(cudnnBackendDestroyDescriptor)(descriptor);
  });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return cudnn_call(__func__, [&] {
    Descriptor& record = *record_of(descriptor);
    if (type == CUDNN_TYPE_HANDLE) {
      library().handles.use(*static_cast<const cudnnHandle_t*>(elements));
      return CUDNN_STATUS_SUCCESS;
    }
    const auto status = REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, elements);
    if (status != CUDNN_STATUS_SUCCESS) return status;
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const auto* first = static_cast<const std::byte*>(elements);
      record.values[name].assign(first, first + count * element_bytes(type));
      return status;
    }
    const auto* parts = static_cast<const cudnnBackendDescriptor_t*>(elements);
    record.parts[name].clear();
    for (int64_t i = 0; i < count; ++i) record.parts[name].push_back(record_of(parts[i]));
    if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
      library().engines[descriptor] = engine_of(parts[0]);
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return cudnn_call(__func__, [&] {
    Descriptor& record = *record_of(descriptor);
    const bool is_plan = record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    if (is_plan) require_no_half_issued_collective(current_device());
    if (is_plan && library().engines[descriptor].is_compiled_at_run_time &&
        !is_worth_compiling(record)) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    if (record.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      attach_device(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    } else if (record.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) {
      attach_device(descriptor, CUDNN_ATTR_ENGINE_DEVICEPROP);
    }
    const cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
    record.is_final = status == CUDNN_STATUS_SUCCESS;
    if (is_plan && record.is_final) note_finished_plan(descriptor);
    return status;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t* count, void* elements) {
  return cudnn_call(__func__, [&] {
    const std::shared_ptr<Descriptor> record = record_of(descriptor);
    const cudnnStatus_t status =
        REAL(cudnnBackendGetAttribute)(descriptor, name, type, requested, count, elements);
    if (status == CUDNN_STATUS_SUCCESS && name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      // A configuration inherits the graph, which its plan will need.
      const auto* configurations = static_cast<const cudnnBackendDescriptor_t*>(elements);
      for (int64_t i = 0; i < std::min(requested, *count); ++i) {
        record_of(configurations[i])->parts = record->parts;
      }
    }
    return status;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return cudnn_call(__func__, [&] {
    const cudnnContext& context = library().handles.use(handle);
    const std::shared_ptr<const Descriptor> steps = record_of(plan);
    const std::shared_ptr<const Descriptor> pack = record_of(variant_pack);
    require(steps->is_final && pack->is_final, "the plan or the variant pack is not finalized");
    const Engine engine = library().engines.at(plan);
    require(engine.device == context.device, "the plan was built on device ", engine.device);
    const std::shared_ptr<const Descriptor> graph(steps, &graph_of(*steps));
    enqueue_library_call(
        "cudnnBackendExecute", context.stream, traffic_of(*graph, *pack),
        [=] { check_graph(*graph, *pack, engine); },
        [=, by_value = host_values(*graph, *pack)] { run_graph(*graph, *pack, engine, by_value); });
    if (auto& runs = library().runs) {
      runs->push_back({engine.index, engine.workspace_bytes, engine.is_nondeterministic,
                       engine.rounds_to_tf32, graph->parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size(),
                       graph->handle, engine.uses_tensor_cores});
    }
  });
}
