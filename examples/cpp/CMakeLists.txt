cmake_minimum_required(VERSION 3.25)
project(run_program LANGUAGES CXX)

find_package(offramp 0.1 REQUIRED)

add_executable(run_program run_program.cpp)
target_link_libraries(run_program PRIVATE offramp::offramp)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE offramp::offramp)
