// usage: hub_client REPOSITORY REVISION NAME SHA256
// Fetches a file as the ResNet example does, and prints its path.

#include <exception>
#include <iostream>

#include "../../examples/support/hub.hpp"

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  const auto path = example::hub_file({argv[1], argv[2], argv[3], argv[4]});
  std::cout << path.string() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
