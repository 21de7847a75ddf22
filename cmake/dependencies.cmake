find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(Protobuf REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

# Sets `variable` to the path of a file in an installed Python distribution, or to nothing.
function(find_in_wheel variable distribution file_name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.metadata as m, sys; print(next(
      f.locate().resolve() for f in m.files(sys.argv[1]) if f.name == sys.argv[2]))"
            ${distribution} ${file_name}
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()

find_in_wheel(ONNX_SCHEMA onnx onnx-ml.proto)
if(NOT ONNX_SCHEMA)
  message(FATAL_ERROR "ONNX's schema was not found. Run:\n"
                      "  ${Python_EXECUTABLE} -m pip install 'onnx>=1.23'")
endif()

find_in_wheel(onednn_header onednn-devel-cpu-gomp dnnl_version.h)
string(REGEX REPLACE "/include/.*" "" onednn_prefix "${onednn_header}")
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_common.h HINTS ${onednn_prefix}/include NO_CACHE)
find_library(ONEDNN_LIBRARY libdnnl.so.3 HINTS ${onednn_prefix}/lib NO_CACHE)

find_in_wheel(nvtx_header nvidia-nvtx nvToolsExt.h)
string(REGEX REPLACE "/include/.*" "" nvtx_prefix "${nvtx_header}")
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda ${nvtx_prefix}
  PATH_SUFFIXES include NO_CACHE)

# The C++ driver needs TensorRT's headers and CUDA's. It loads TensorRT's library when it runs.
if(NOT TENSORRT_ROOT)
  set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}")
endif()
find_path(TENSORRT_INCLUDE_DIR NvInfer.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include NO_CACHE)
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include NO_CACHE)
if(TENSORRT_ROOT AND NOT (TENSORRT_INCLUDE_DIR AND CUDA_INCLUDE_DIR))
  message(FATAL_ERROR "TENSORRT_ROOT is ${TENSORRT_ROOT}, but NvInfer.h is not there, or the "
                      "CUDA toolkit's cuda_runtime_api.h was not found (set CUDA_HOME).")
endif()

if(NOT TRITON_ROOT)
  set(TRITON_ROOT "$ENV{TRITON_ROOT}")
endif()
find_path(TRITON_INCLUDE_DIR triton/core/tritonbackend.h
  HINTS ${TRITON_ROOT} PATHS /opt/tritonserver PATH_SUFFIXES include NO_CACHE)
if(TRITON_ROOT AND NOT TRITON_INCLUDE_DIR)
  message(FATAL_ERROR "TRITON_ROOT is ${TRITON_ROOT}, but triton/core/tritonbackend.h is not there.")
endif()

# Sets NVIDIA_INCLUDE_DIRS if the headers of cuBLASLt and cuDNN 9 are there, with all they include.
function(find_nvidia_headers)
  set(hints ${CUDA_INCLUDE_DIR})
  foreach(wheel "nvidia-cublas;cublasLt.h" "nvidia-cudnn-cu13;cudnn.h")
    find_in_wheel(header ${wheel})
    cmake_path(GET header PARENT_PATH folder)
    list(APPEND hints ${folder})
  endforeach()
  foreach(header cublasLt.h cudnn_graph.h cuda_runtime_api.h nvrtc.h crt/host_defines.h nv/target)
    unset(folder)
    find_path(folder ${header} HINTS ${hints} PATH_SUFFIXES cccl NO_CACHE)
    if(NOT folder)
      return()
    endif()
    list(APPEND folders ${folder})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(NVIDIA_INCLUDE_DIRS ${folders} PARENT_SCOPE)
endfunction()
find_nvidia_headers()

find_in_wheel(frontend nvidia-cudnn-frontend cudnn_frontend.h)
cmake_path(GET frontend PARENT_PATH frontend)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${frontend} NO_CACHE)
