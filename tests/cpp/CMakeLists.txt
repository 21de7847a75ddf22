find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(engines)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(offramp_tests ${sources})
target_compile_options(offramp_tests PRIVATE -O0)
target_precompile_headers(offramp_tests PRIVATE <gmock/gmock.h> <fmt/format.h> <fmt/ranges.h>)
target_link_libraries(offramp_tests PRIVATE offramp_internal GTest::gmock)
add_dependencies(offramp_tests offramp_emulator)
gtest_discover_tests(offramp_tests DISCOVERY_MODE PRE_TEST)

# Apart from the others, which put a stand-in in the GPU's place.
add_executable(offramp_library_tests libraries/harness.cpp libraries/libraries_test.cpp)
target_compile_options(offramp_library_tests PRIVATE -O0)
target_link_libraries(offramp_library_tests PRIVATE offramp_internal GTest::gtest_main)
add_dependencies(offramp_tests offramp_emulator)
gtest_discover_tests(offramp_library_tests DISCOVERY_MODE PRE_TEST)

# Small, since scripts/test-threads.sh builds it with ThreadSanitizer.
add_executable(offramp_thread_tests threads/threads_test.cpp threads/generator_test.cpp)
target_compile_options(offramp_thread_tests PRIVATE -O0)
target_link_libraries(offramp_thread_tests PRIVATE offramp_internal GTest::gmock_main)
gtest_discover_tests(offramp_thread_tests DISCOVERY_MODE PRE_TEST)

add_executable(offramp_fuzz_replay
  ../fuzz/replay.cpp ../fuzz/targets.cpp ../fuzz/sections.cpp ../fuzz/mutations.cpp)
target_link_libraries(offramp_fuzz_replay PRIVATE offramp_internal PkgConfig::LIBZIP)
install(TARGETS offramp_fuzz_replay DESTINATION offramp)
