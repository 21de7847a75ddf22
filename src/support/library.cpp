#include "support/library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace offramp {

Library::Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}", dlerror());
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{}", dlerror());
  return address;
}

std::filesystem::path install_folder() {
  static const char marker = 0;
  Dl_info info = {};
  invariant(dladdr(&marker, &info) != 0, "the loader knows our library");
  // The search path that pkg-config gives ends in "..".
  return weakly_canonical(std::filesystem::absolute(info.dli_fname).parent_path());
}

}  // namespace offramp
