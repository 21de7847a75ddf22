file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(offramp_emulator MODULE ${sources})
target_compile_definitions(offramp_emulator PRIVATE
  OFFRAMP_COMPILER="${CMAKE_CXX_COMPILER}"
  OFFRAMP_EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
  OFFRAMP_EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
target_link_libraries(offramp_emulator PRIVATE offramp_internal ${CMAKE_DL_LIBS})
install(TARGETS offramp_emulator DESTINATION offramp)
