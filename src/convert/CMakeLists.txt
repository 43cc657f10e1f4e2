find_package(Protobuf CONFIG REQUIRED)  # With its Abseil.

tfkiln_layer(convert tfkiln_engine absl::flat_hash_map absl::inlined_vector ${CMAKE_DL_LIBS})
target_link_libraries(tfkiln_convert PRIVATE tfkiln_proto)
# This code rewrites graphs once; the time is spent in the engines.
target_compile_options(tfkiln_convert PRIVATE -O1)

target_sources(tfkiln PRIVATE $<TARGET_OBJECTS:tfkiln_convert>)
target_link_libraries(tfkiln PRIVATE tfkiln_convert)
