#pragma once

#include <string>
#include <vector>

namespace offramp::cli {

/// The `offramp` command, for the native binary and the Python package's script alike.
/// `arguments` are without the program's name. Returns 0, 1 if the job failed, or 2 on wrong usage.
int main(const std::vector<std::string>& arguments);

}  // namespace offramp::cli
