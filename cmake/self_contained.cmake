# The product lies in the build folder as it does in a prefix, with the shared libraries that it needs in
# lib/tfkiln. Every path is relative, so installing is copying, and a prefix can be moved.

find_program(PATCHELF patchelf REQUIRED)
cmake_path(GET fmt_DIR PARENT_PATH packages_dir)
cmake_path(GET packages_dir PARENT_PATH libraries_dir)
set(adopt_script ${CMAKE_CURRENT_LIST_DIR}/adopt_dependencies.py)
set(adopt_command ${Python_EXECUTABLE} ${adopt_script} ${PATCHELF} ${CMAKE_STRIP} ${libraries_dir})

# Puts a binary in `folder` of the build folder and of the prefix.
function(tfkiln_ship target folder)
  set(place ${PROJECT_BINARY_DIR}/${folder})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${place} RUNTIME_OUTPUT_DIRECTORY ${place} BUILD_WITH_INSTALL_RPATH ON)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${adopt_script})
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND ${adopt_command} ${PROJECT_BINARY_DIR} $<TARGET_FILE:${target}>)
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
endfunction()
