cmake_minimum_required(VERSION 3.25)
project(offramp VERSION 0.1.0 LANGUAGES NONE)

option(OFFRAMP_PYTHON "Build the Python module" OFF)
option(OFFRAMP_TESTS "Build the C++ tests" OFF)
option(OFFRAMP_WERROR "Treat warnings as errors" OFF)
set(OFFRAMP_SANITIZE "" CACHE STRING "What -fsanitize is given: thread, or address,undefined")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
include(cmake/system_packages.cmake)
enable_language(CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Loops that gain from -O3 ask for their vectors themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # As on x86-64, where the results are tested.
  add_compile_options(-fsigned-char)
endif()

# Everything is built into one folder and installed into one, where the parts find each other.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/offramp)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/offramp)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
if(NOT SKBUILD)
  # Nothing installs oneDNN beside such a build, so it is used where it was found.
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

include(cmake/dependencies.cmake)

if(OFFRAMP_SANITIZE)
  add_compile_options(-fsanitize=${OFFRAMP_SANITIZE} -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${OFFRAMP_SANITIZE})
endif()

add_library(offramp_warnings INTERFACE)
target_compile_options(offramp_warnings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${OFFRAMP_WERROR}>:-Werror>)

add_subdirectory(src)
include(cmake/package.cmake)
if(OFFRAMP_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()
if(OFFRAMP_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/emulator)
endif()
