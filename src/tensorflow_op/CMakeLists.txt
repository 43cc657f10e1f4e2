# The library that TensorFlow loads. It finds TensorFlow's C API in the process, so it needs no TensorFlow to build,
# and it exports nothing.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tfkiln_tensorflow_op MODULE ${sources})
target_link_libraries(tfkiln_tensorflow_op PRIVATE tfkiln tfkiln_base ${CMAKE_DL_LIBS})
target_link_options(tfkiln_tensorflow_op PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined)
set_target_properties(tfkiln_tensorflow_op PROPERTIES OUTPUT_NAME tfkiln_tensorflow)
tfkiln_ship(tfkiln_tensorflow_op lib)
