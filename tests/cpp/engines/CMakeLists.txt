# Apart from the others: it has a stand-in for TensorRT, and is its own builder process.
add_executable(offramp_engine_tests engines_test.cpp)
target_compile_options(offramp_engine_tests PRIVATE -O0)
target_link_libraries(offramp_engine_tests PRIVATE offramp_internal GTest::gmock)
add_dependencies(offramp_engine_tests offramp_emulator)
gtest_discover_tests(offramp_engine_tests DISCOVERY_MODE PRE_TEST)
