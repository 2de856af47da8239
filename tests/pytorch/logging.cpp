#include "pytorch/request.hpp"

namespace peer {

/// The writer outlives a request, so that a test can kill the process while it is open.
inline std::optional<SummaryWriter>& open_log() {
  static std::optional<SummaryWriter> writer;
  return writer;
}

inline void log_histogram(const Request& a, const AnyTensor& values) {
  AddHistogramOptions options{.max_bins = a.maybe("max_bins")};
  if (a.has("count")) options.bins = static_cast<int>(a.n("count"));
  if (const Shape edges = a.list("edges"); a.has("edges")) {
    options.bins = std::vector<double>(edges.begin(), edges.end());
  }
  open_log()->add_histogram(a.text(0), values, a.n(2), options);
}

template <class T>
void add_logging(Handlers<T>& handlers) {
  handlers["log_open"] = [](Typed<T>& a) { open_log().emplace(a.text(0)); };
  handlers["log_close"] = [](Typed<T>&) { open_log().reset(); };
  handlers["log_number"] = [](Typed<T>& a) {
    open_log()->add_scalar(a.text(0), a.real(1), a.n(2));
  };
  handlers["log_scalar"] = [](Typed<T>& a) {
    open_log()->add_scalar(a.text(0), a.x(1), a.n(2), a.real(3));
  };
  handlers["log_histogram"] = [](Typed<T>& a) { log_histogram(a, a.x(1)); };
  handlers["log_image"] = [](Typed<T>& a) {
    const AnyTensor image =
        a.flag("bytes") ? AnyTensor(a.template tensor<std::uint8_t>(1)) : a.x(1);
    const AddImageOptions options{.dataformats = a.has(3) ? a.text(3) : ""};
    if (image.dim() == 4) return open_log()->add_images(a.text(0), image, a.n(2), options);
    open_log()->add_image(a.text(0), image, a.n(2), options);
  };
  OPERATION(top_k_accuracy, accuracy(a.x(), a.indices(1), {.top_k = a.n(2)}));
}

ADD_HANDLERS(add_logging)

}  // namespace peer
