// libFuzzer's entry points. PULLBACK_FUZZ names the target, and its seeds go into the folder that is the last argument.
#include <cstdint>
#include <iostream>

#include "fuzz/targets.h"
#include "support/folder.h"

namespace {
const fuzz::Target* chosen = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("PULLBACK_FUZZ");
  for (const fuzz::Target& target : fuzz::targets())
    if (name && target.name == name) chosen = &target;
  if (!chosen) {
    for (const fuzz::Target& target : fuzz::targets()) std::cout << target.name << '\n';
    std::exit(name ? 2 : 0);
  }
  if (const std::filesystem::path corpus = (*argv)[*argc - 1]; std::filesystem::is_directory(corpus))
    for (int count = 0; const std::string& seed : chosen->seeds())
      testing::write_file(corpus / std::to_string(count++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->parse({data, data + size});
  return 0;
}
