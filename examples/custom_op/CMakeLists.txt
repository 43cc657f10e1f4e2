cmake_minimum_required(VERSION 3.20)
project(custom_op CXX)

find_package(tfkiln 0.1 REQUIRED)

add_executable(custom_op main.cpp)
target_link_libraries(custom_op PRIVATE tfkiln::lowering)
