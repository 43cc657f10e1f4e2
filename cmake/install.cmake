# What `cmake --install` puts where. Every path is relative, so the prefix can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${TFKILN_PYTHON_DIR}/tfkiln)
file(RELATIVE_PATH package_to_lib /${package_dir} /lib)
get_property(test_programs GLOBAL PROPERTY TFKILN_TESTS)
set_target_properties(tfkiln PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(tfkiln_cli ${test_programs} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(tfkiln_python PROPERTIES INSTALL_RPATH $ORIGIN/${package_to_lib})

install(TARGETS tfkiln EXPORT tfkiln LIBRARY DESTINATION lib)
install(TARGETS tfkiln_cli RUNTIME DESTINATION bin)
install(TARGETS tfkiln_python LIBRARY DESTINATION ${package_dir})
install(DIRECTORY python/tfkiln DESTINATION ${TFKILN_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY include/tfkiln DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/tfkiln)

install(EXPORT tfkiln NAMESPACE tfkiln:: FILE tfkiln-config.cmake DESTINATION lib/cmake/tfkiln)
write_basic_package_version_file(tfkiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tfkiln-config-version.cmake DESTINATION lib/cmake/tfkiln)

# `--component tests`: those of the C++ test programs that have been built.
install(TARGETS ${test_programs} RUNTIME DESTINATION tests COMPONENT tests EXCLUDE_FROM_ALL OPTIONAL)

# `--component dependencies`, last: the shared libraries that the prefix's programs need.
find_program(PATCHELF patchelf)
cmake_path(GET fmt_DIR PARENT_PATH packages_dir)
cmake_path(GET packages_dir PARENT_PATH libraries_dir)
install(CODE "
  set(patchelf [[${PATCHELF}]])
  set(libraries_dir [[${libraries_dir}]])
  set(package_dir [[${package_dir}]])
  set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])
  set(CMAKE_STRIP [[${CMAKE_STRIP}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/copy_dependencies.cmake]])"
  COMPONENT dependencies EXCLUDE_FROM_ALL)

# A folder that runs on any Linux machine with glibc 2.28 or later.
set(bundle ${PROJECT_BINARY_DIR}/bundle)
set(install_bundle ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${bundle} --strip)
add_custom_target(bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${bundle}
  COMMAND ${install_bundle}
  COMMAND ${install_bundle} --component tests
  COMMAND ${install_bundle} --component dependencies
  DEPENDS product)
