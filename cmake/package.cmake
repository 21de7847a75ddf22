# What `find_package(offramp)` and pkg-config read. It is in the wheel too, where site-packages is the prefix.

include(CMakePackageConfigHelpers)

set(version_file ${PROJECT_BINARY_DIR}/offramp-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)

install(DIRECTORY include DESTINATION offramp)
install(EXPORT offramp NAMESPACE offramp:: FILE offramp-config.cmake DESTINATION offramp/cmake)
install(FILES ${version_file} DESTINATION offramp/cmake)

configure_file(cmake/offramp.pc.in offramp.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/offramp.pc DESTINATION offramp/pkgconfig)
