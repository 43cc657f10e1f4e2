find_package(Protobuf CONFIG REQUIRED)
find_library(XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)

add_library(tfkiln_onnx_proto STATIC proto/onnx.proto)
protobuf_generate(TARGET tfkiln_onnx_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR}/src
                  PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/src)
target_include_directories(tfkiln_onnx_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/src)
target_compile_options(tfkiln_onnx_proto PRIVATE -w -O1)
target_link_libraries(tfkiln_onnx_proto PUBLIC protobuf::libprotobuf)

tfkiln_layer(onnx tfkiln_passes)
target_link_libraries(tfkiln_onnx PRIVATE tfkiln_onnx_proto ${XXHASH_LIBRARY})
# The time is spent on the weights, in other layers.
target_compile_options(tfkiln_onnx PRIVATE -O1)
