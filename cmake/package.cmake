# What `find_package(offramp)` reads. It is in the wheel too, where site-packages is the prefix.

include(CMakePackageConfigHelpers)

set(version_file ${PROJECT_BINARY_DIR}/offramp-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)

install(DIRECTORY include DESTINATION offramp)
install(EXPORT offramp NAMESPACE offramp:: FILE offramp-config.cmake DESTINATION offramp/cmake)
install(FILES ${version_file} DESTINATION offramp/cmake)
