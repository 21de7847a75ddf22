set(onnx_source ${CMAKE_CURRENT_BINARY_DIR}/generated/onnx-ml.pb.cc)
cmake_path(GET ONNX_SCHEMA PARENT_PATH onnx_folder)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${onnx_source} generated/onnx-ml.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:generated -I ${onnx_folder} ${ONNX_SCHEMA}
  DEPENDS ${ONNX_SCHEMA})

# Makes generated/NAME, which holds the texts of the files in a folder, and adds it to `embedded`.
function(embed_files name folder pattern)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/generated/${name})
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  file(GLOB files CONFIGURE_DEPENDS ${folder}/${pattern})
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DPATTERN=${pattern} -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake
    DEPENDS ${files}
    VERBATIM)
  set(embedded ${embedded} ${output} PARENT_SCOPE)
endfunction()

embed_files(kernel_files.inc backends/cuda/kernels *)
embed_files(shared_kernel_files.inc backends factorization.h)
embed_files(page_files.inc partition/page *)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(cli/main.cpp|backends/tensorrt/sdk/|provider/|triton/)")
file(GLOB onednn_sources CONFIGURE_DEPENDS backends/onednn/*.cpp)
list(FILTER onednn_sources EXCLUDE REGEX "/loader.cpp")
list(REMOVE_ITEM sources ${onednn_sources})
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(FILTER onednn_sources EXCLUDE REGEX "/stored_avx[^/]*$")
endif()
list(FILTER sources EXCLUDE REGEX "/src/backends/cuda/libraries/nvidia/")
file(GLOB kernels backends/reference/*.cpp tensor/*.cpp support/bytes.cpp support/digest.cpp)
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-ftree-vectorize>" SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(${onnx_source} PROPERTIES COMPILE_OPTIONS -w)

if(NVTX_INCLUDE_DIR)
  set_source_files_properties(support/trace.cpp PROPERTIES
    COMPILE_OPTIONS "-isystem;${NVTX_INCLUDE_DIR}" SKIP_PRECOMPILE_HEADERS ON)
else()
  message(NOTICE "Offramp: ranges for Nsight are left out: NVTX's headers were not found.")
endif()

add_library(offramp SHARED ${sources} ${onnx_source} ${embedded})
target_compile_features(offramp INTERFACE cxx_std_20)
target_include_directories(offramp PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:offramp/include>)
target_include_directories(offramp SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/generated ${XXHASH_INCLUDE_DIR})
target_include_directories(offramp PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(offramp PRIVATE OFFRAMP_VERSION="${PROJECT_VERSION}")
target_compile_options(offramp PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Folded constants and the reference must round each product, as they do on x86-64.
  target_compile_options(offramp PRIVATE -ffp-contract=off)
endif()
target_precompile_headers(offramp PRIVATE
  <algorithm> <deque> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span>
  <string> <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
target_link_libraries(offramp PRIVATE
  offramp_warnings fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11 protobuf::libprotobuf-lite
  PkgConfig::LIBZIP OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
# ONNX's classes stay local, so that another copy of them in the process is not mistaken for ours.
target_link_options(offramp PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--no-undefined)
# The cache tells one build of Offramp from another by this.
target_link_options(offramp PRIVATE LINKER:--build-id)
install(TARGETS offramp EXPORT offramp DESTINATION offramp)

# For the project's own parts, which see more than the public headers.
add_library(offramp_internal INTERFACE)
target_include_directories(offramp_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(offramp_internal INTERFACE
  offramp offramp_warnings fmt::fmt nlohmann_json::nlohmann_json)

add_executable(offramp_cli cli/main.cpp)
set_target_properties(offramp_cli PROPERTIES OUTPUT_NAME offramp)
target_link_libraries(offramp_cli PRIVATE offramp_internal)
install(TARGETS offramp_cli DESTINATION offramp)

add_subdirectory(provider)
add_subdirectory(triton)

if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  add_library(offramp_onednn MODULE ${onednn_sources})
  # Neither errno nor the processor's exception flags are read, and they keep loops scalar.
  target_compile_options(offramp_onednn PRIVATE $<$<CONFIG:Release>:-ftree-vectorize>
    -fno-math-errno -fno-trapping-math -fno-semantic-interposition -fvisibility-inlines-hidden)
  target_include_directories(offramp_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(offramp_onednn PRIVATE offramp_internal ${ONEDNN_LIBRARY} OpenMP::OpenMP_CXX)
  # Intel's wheel puts the library in lib/, two folders above site-packages.
  set_target_properties(offramp_onednn PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../..")
  install(TARGETS offramp_onednn DESTINATION offramp)
else()
  message(NOTICE "Offramp: the onednn back end is left out: oneDNN 3 was not found.")
endif()

if(NVIDIA_INCLUDE_DIRS)
  file(GLOB library_sources CONFIGURE_DEPENDS backends/cuda/libraries/nvidia/*.cpp)
  if(CUDNN_FRONTEND_INCLUDE_DIR)
    list(FILTER library_sources EXCLUDE REGEX "/no_cudnn[^/]*$")
    list(APPEND NVIDIA_INCLUDE_DIRS ${CUDNN_FRONTEND_INCLUDE_DIR})
  else()
    list(FILTER library_sources EXCLUDE REGEX "/cudnn[^/]*$")
    message(WARNING "Offramp: the cuda back end will not use cuDNN, so that many convolutions will "
                    "be slow: cudnn_frontend.h was not found. Build with pip, which fetches it.")
  endif()
  add_library(offramp_cuda_libraries MODULE ${library_sources})
  # PyTorch has another version of the front end, under the same names.
  set_target_properties(offramp_cuda_libraries PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_include_directories(offramp_cuda_libraries SYSTEM PRIVATE ${NVIDIA_INCLUDE_DIRS})
  target_link_libraries(offramp_cuda_libraries PRIVATE offramp_internal ${CMAKE_DL_LIBS})
  target_link_options(offramp_cuda_libraries PRIVATE LINKER:--no-undefined)
  install(TARGETS offramp_cuda_libraries DESTINATION offramp)
  message(STATUS "Offramp: NVIDIA's libraries are built on ${NVIDIA_INCLUDE_DIRS}")
else()
  message(NOTICE "Offramp: the cuda back end will use neither cuBLASLt nor cuDNN: their headers "
                 "were not found. Set CUDA_HOME, or build with pip, which fetches them.")
endif()

if(TENSORRT_INCLUDE_DIR AND CUDA_INCLUDE_DIR)
  file(GLOB driver_sources CONFIGURE_DEPENDS backends/tensorrt/sdk/*.cpp)
  list(FILTER driver_sources EXCLUDE REGEX "/builder_main.cpp")
  add_library(offramp_tensorrt MODULE ${driver_sources})
  target_include_directories(offramp_tensorrt SYSTEM PRIVATE
    ${TENSORRT_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
  target_link_libraries(offramp_tensorrt PRIVATE offramp_internal)
  add_executable(offramp-builder backends/tensorrt/sdk/builder_main.cpp)
  target_link_libraries(offramp-builder PRIVATE offramp_internal)
  install(TARGETS offramp_tensorrt offramp-builder DESTINATION offramp)
  message(STATUS "Offramp: the C++ TensorRT driver is built on ${TENSORRT_INCLUDE_DIR}")
else()
  message(NOTICE "Offramp: the C++ TensorRT driver is left out: no TensorRT SDK was found. "
                 "Set TENSORRT_ROOT to build it. The Python driver needs none.")
endif()
