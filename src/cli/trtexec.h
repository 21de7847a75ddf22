#pragma once

#include <string>
#include <vector>

namespace offramp::cli {

/// Does what NVIDIA's trtexec does with these arguments.
void trtexec(const std::vector<std::string>& arguments);

}  // namespace offramp::cli
