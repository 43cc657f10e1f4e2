find_package(Protobuf CONFIG REQUIRED)
find_package(re2 REQUIRED)
find_package(utf8proc REQUIRED)

tfkiln_layer(lower tfkiln_ir tfkiln_tf)
target_link_libraries(tfkiln_lower PRIVATE tfkiln_proto absl::flat_hash_map absl::strings absl::str_format re2::re2 utf8proc::utf8proc)
# These lowerings only call the builder: more optimisation would buy nothing but compile time.
file(GLOB lowerings CONFIGURE_DEPENDS ops/*.cpp)
set_source_files_properties(${lowerings} PROPERTIES COMPILE_OPTIONS -O1)
# These also hold loops that run on the host.
set_source_files_properties(ops/binary.cpp ops/linalg.cpp ops/random.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
