// The C++ driver's builder process. Its argument is the TensorRT library that its parent uses.

#include "backends/tensorrt/builder_process.h"
#include "support/log.h"

int main(int argc, char** argv) {
  try {
    offramp::tensorrt::serve_builds(*offramp::tensorrt::load_cpp_driver(argc > 1 ? argv[1] : ""));
  } catch (const std::exception& error) {
    offramp::write_log(offramp::LogLevel::Error, error.what());
    return 1;
  }
}
