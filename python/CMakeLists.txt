find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(_core PRIVATE OFFRAMP_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE offramp_internal)
install(TARGETS _core DESTINATION offramp)
