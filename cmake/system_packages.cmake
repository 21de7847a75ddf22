# Stops with one command that installs every missing system package. It needs no compiler, since
# that may be one of them.

function(check_system_packages)
  set(missing "")
  macro(expect package finder)
    unset(found)
    cmake_language(CALL ${finder} found NAMES ${ARGN} NO_CACHE)
    if(NOT found)
      list(APPEND missing ${package})
    endif()
  endmacro()

  if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
    expect(g++ find_program c++ g++ clang++)
  endif()
  expect(libcli11-dev find_path CLI/CLI.hpp)
  expect(libfmt-dev find_path fmt/format.h)
  expect(libprotobuf-dev find_path google/protobuf/message_lite.h)
  expect(libxxhash-dev find_path xxhash.h)
  expect(libzip-dev find_path zip.h)
  expect(nlohmann-json3-dev find_path nlohmann/json.hpp)
  expect(pkg-config find_program pkg-config pkgconf)
  expect(protobuf-compiler find_program protoc)
  if(OFFRAMP_TESTS)
    expect(libgmock-dev find_path gmock/gmock.h)
    expect(libgtest-dev find_path gtest/gtest.h)
  endif()
  if(OFFRAMP_PYTHON OR SKBUILD)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'))"
      OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(NOT EXISTS ${headers}/Python.h)
      list(APPEND missing python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev)
    endif()
  endif()

  if(missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "System packages are missing. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install ${missing}")
  endif()
endfunction()

check_system_packages()
