# ONNX Runtime loads this library and passes it a table of functions, so only headers are needed.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_env_config_keys.h
  HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session NO_CACHE)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(NOTICE "Offramp: the ONNX Runtime provider is left out: the headers of ONNX Runtime 1.24 "
                 "or later were not found. Set ONNXRUNTIME_ROOT to build it.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(offramp_onnxruntime MODULE ${sources})
set_target_properties(offramp_onnxruntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(offramp_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(offramp_onnxruntime PRIVATE OFFRAMP_VERSION="${PROJECT_VERSION}")
target_link_libraries(offramp_onnxruntime PRIVATE offramp_internal)
# Tensors and threads may outlive its registration, so it is never unloaded.
target_link_options(offramp_onnxruntime PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
install(TARGETS offramp_onnxruntime DESTINATION offramp)
message(STATUS "Offramp: the ONNX Runtime provider is built on ${ONNXRUNTIME_INCLUDE_DIR}")
