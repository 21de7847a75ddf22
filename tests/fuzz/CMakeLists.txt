# A project of its own, for Clang 16 or later: the parsers and what they call, under libFuzzer, ASan
# and UBSan. run.sh builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(offramp_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import onnx; print(onnx.__path__[0], end='')"
  OUTPUT_VARIABLE onnx_folder COMMAND_ERROR_IS_FATAL ANY)
add_custom_command(
  OUTPUT onnx-ml.pb.cc onnx-ml.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. -I ${onnx_folder} ${onnx_folder}/onnx-ml.proto)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(patterns import/*.cpp ir/*.cpp ops/*.cpp fold/*.cpp tensor/*.cpp support/*.cpp
  backends/reference/*.cpp)
set(files backends/control_flow.cpp backends/kernel_sequence.cpp device/slots.cpp
  precision/calibration.cpp runtime/file_format.cpp)
list(TRANSFORM patterns PREPEND ${root}src/)
list(TRANSFORM files PREPEND ${root}src/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/support/(digest|library|parallel|process|progress|store).cpp")

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
# These checks treble the time to compile, so only the code that handles raw bytes gets them.
set(others ${sources} ${files} onnx-ml.pb.cc)
list(FILTER others EXCLUDE REGEX "/(numpy_files|onnx/model|archive|scanner|elements).cpp")
set_source_files_properties(${others} PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=function,object-size,null,alignment,pointer-overflow)

add_executable(offramp_fuzz
  libfuzzer.cpp targets.cpp sections.cpp mutations.cpp host_only.cpp
  ${sources} ${files} onnx-ml.pb.cc)
target_include_directories(offramp_fuzz PRIVATE ${root}include ${root}src)
target_include_directories(offramp_fuzz SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_compile_definitions(offramp_fuzz PRIVATE OFFRAMP_VERSION="fuzz" NDEBUG _GLIBCXX_ASSERTIONS)
target_compile_options(offramp_fuzz PRIVATE ${sanitizers} -fpch-instantiate-templates
  -O1 -gline-tables-only -w)
target_precompile_headers(offramp_fuzz PRIVATE
  <algorithm> <cmath> <filesystem> <ranges> <unordered_map> ${root}src/ops/builder.h)
target_link_options(offramp_fuzz PRIVATE ${sanitizers})
target_link_libraries(offramp_fuzz PRIVATE fmt::fmt protobuf::libprotobuf-lite PkgConfig::LIBZIP)
