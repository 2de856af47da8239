// Image files and folders, for test_image_files.py.

#include <cstdint>
#include <lockstep/images.hpp>

#include "pytorch/request.hpp"

namespace peer {
namespace {

template <class T>
void add_image_files(Handlers<T>& handlers) {
  OPERATION(read_image, data::read_image(a.text(0), {.mode = a.text(1)}));
  handlers["write_png"] = [](Typed<T>& a) {
    data::write_png(a.template tensor<std::uint8_t>(0), a.text(1));
  };
  handlers["ImageFolder"] = [](Typed<T>& a) {
    const data::ImageFolder folder(a.text(0));
    a.output(tensor(folder.targets()));
    for (std::int64_t i = 0; i < folder.size(); ++i) a.output(folder.get(i).first);
  };
}

ADD_HANDLERS(add_image_files)

}  // namespace
}  // namespace peer
