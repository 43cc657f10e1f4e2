find_package(nlohmann_json REQUIRED)
find_library(XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tfkiln_layer(engine tfkiln_quantize tfkiln_onnx tfkiln_cpu tfkiln_cuda nlohmann_json::nlohmann_json ${XXHASH_LIBRARY})
target_include_directories(tfkiln_engine SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(tfkiln_engine PRIVATE TFKILN_VERSION="${PROJECT_VERSION}")

# The library that users link. It exports namespace tfkiln's public names alone, so that it can share a
# process with TensorFlow's own protobuf, Abseil and oneDNN.
add_library(tfkiln SHARED $<TARGET_OBJECTS:tfkiln_engine> $<TARGET_OBJECTS:tfkiln_base>
            $<TARGET_OBJECTS:tfkiln_ir> $<TARGET_OBJECTS:tfkiln_lower>)
add_library(tfkiln::tfkiln ALIAS tfkiln)
target_link_libraries(tfkiln PRIVATE tfkiln_engine)
target_link_options(tfkiln PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined LINKER:--as-needed)
target_include_directories(tfkiln INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
target_compile_features(tfkiln INTERFACE cxx_std_20)
set_target_properties(tfkiln PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
tfkiln_ship(tfkiln lib EXPORT tfkiln)
