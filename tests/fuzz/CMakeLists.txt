# tests/python/fuzz makes its seeds and runs it.
find_package(Crc32c REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(cli ${PROJECT_SOURCE_DIR}/src/cli)
add_executable(tfkiln_fuzz ${sources} ${cli}/npy.cpp ${cli}/npz.cpp)
target_compile_options(tfkiln_fuzz PRIVATE -O0)
target_include_directories(tfkiln_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tfkiln_fuzz PRIVATE tfkiln_engine tfkiln_proto Crc32c::crc32c ${ZIP_LIBRARY})
set_target_properties(tfkiln_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
