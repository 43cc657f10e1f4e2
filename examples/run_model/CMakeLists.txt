cmake_minimum_required(VERSION 3.20)
project(run_model CXX)

find_package(tfkiln 0.1 REQUIRED)

add_executable(run_model main.cpp)
target_link_libraries(run_model PRIVATE tfkiln::tfkiln)
