find_package(Protobuf CONFIG REQUIRED)
find_package(Crc32c REQUIRED)
find_package(Snappy REQUIRED)

add_library(tfkiln_proto STATIC proto/tensorflow.proto proto/archive.proto proto/example.proto)
protobuf_generate(TARGET tfkiln_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR}/src PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/src)
target_include_directories(tfkiln_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/src)
target_compile_options(tfkiln_proto PRIVATE -w -O1)
target_link_libraries(tfkiln_proto PUBLIC protobuf::libprotobuf)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS op_signatures.txt)
file(READ op_signatures.txt signatures)
file(CONFIGURE OUTPUT op_signatures.inc CONTENT "R\"(@signatures@)\"" @ONLY)

tfkiln_layer(tf tfkiln_base)
target_include_directories(tfkiln_tf PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tfkiln_tf PRIVATE tfkiln_proto Crc32c::crc32c Snappy::snappy)
