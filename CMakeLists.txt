cmake_minimum_required(VERSION 3.25)
project(tfkiln VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Designated initialisers leave defaulted fields out on purpose.
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers)

find_package(fmt REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/self_contained.cmake)

# A folder of src/ as a static library: all its .cpp files, linked to the libraries named.
function(tfkiln_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(tfkiln_${name} STATIC ${sources})
  target_include_directories(tfkiln_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tfkiln_${name} PUBLIC ${ARGN})
  set_property(GLOBAL APPEND PROPERTY TFKILN_LAYERS tfkiln_${name})
endfunction()

add_subdirectory(src/base)
add_subdirectory(src/tf)
add_subdirectory(src/ir)
add_subdirectory(src/lower)
add_subdirectory(src/passes)
add_subdirectory(src/plan)
add_subdirectory(src/runtime)
add_subdirectory(src/quantize)
add_subdirectory(src/onnx)
add_subdirectory(src/cpu)
add_subdirectory(src/cuda)
add_subdirectory(src/engine)
add_subdirectory(src/convert)
add_subdirectory(src/tensorflow_op)
add_subdirectory(src/cli)
add_subdirectory(python)

# All that users get, without the tests.
add_custom_target(product DEPENDS tfkiln_cli tfkiln_python tfkiln_tensorflow_op)

enable_testing()
add_subdirectory(tests)

include(cmake/sanitizers.cmake)
include(cmake/install.cmake)
