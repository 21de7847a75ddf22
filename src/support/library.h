#pragma once

#include <filesystem>
#include <string>

namespace offramp {

/// A shared library loaded at run time. It is never unloaded.
class Library {
 public:
  /// Fails with the loader's message.
  explicit Library(const std::string& name);

  /// Sets `function` to the symbol of that name, or fails.
  template <class Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_;
};

/// The folder of Offramp's own library, where its optional parts lie too.
std::filesystem::path install_folder();

}  // namespace offramp
