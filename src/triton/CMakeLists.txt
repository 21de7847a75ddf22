file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
install(FILES ${sources} DESTINATION offramp/triton)

if(NOT TRITON_INCLUDE_DIR)
  message(NOTICE "Offramp: the back end for Triton is left out: Triton's headers were not found. "
                 "Set TRITON_ROOT to build it now, or let export-triton say how to later.")
  return()
endif()

add_library(triton_offramp MODULE ${sources})
target_include_directories(triton_offramp PRIVATE ..)
target_include_directories(triton_offramp SYSTEM PRIVATE ${TRITON_INCLUDE_DIR})
target_link_libraries(triton_offramp PRIVATE offramp offramp_warnings nlohmann_json::nlohmann_json)
# Triton loads a copy in the model's folder. export-triton writes Offramp's own over this.
string(REPEAT "-" 1000 room)
set_target_properties(triton_offramp PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "/where-offramp-is${room}")
install(TARGETS triton_offramp DESTINATION offramp)
