// This program is only built, which shows that lockstep::images brings the libraries that it needs.

#include <lockstep/images.hpp>

int main(int argc, char** argv) {
  namespace data = lockstep::data;
  if (argc == 3) data::write_png(data::Resize(64)(data::read_image(argv[1])), argv[2]);
}
