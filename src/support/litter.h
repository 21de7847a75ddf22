#pragma once

#include <string_view>

namespace offramp {

/// Whether a desktop put this into a folder or an archive of the user's, as macOS puts `._a.npz`
/// beside `a.npz`. `path` is relative to that folder, with slashes.
inline bool is_litter(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return path.starts_with("__MACOSX/") || name.starts_with("._") || name == ".DS_Store" ||
         name == "Thumbs.db" || name == "desktop.ini";
}

}  // namespace offramp
