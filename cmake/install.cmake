# What `cmake --install` copies besides the binaries, and the targets `bundle` and `wheel_files`.

include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/tfkiln DESTINATION lib)
install(DIRECTORY include/tfkiln DESTINATION include)
# What <tfkiln/lowering.h> includes.
install(FILES src/ir/builder.h src/ir/graph.h src/ir/scalar_op.h DESTINATION include/tfkiln/lowering/ir)
install(FILES src/lower/op.h DESTINATION include/tfkiln/lowering/lower)
add_library(lowering INTERFACE)
add_library(tfkiln::lowering ALIAS lowering)
target_link_libraries(lowering INTERFACE tfkiln)
target_include_directories(lowering INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
                           $<INSTALL_INTERFACE:include/tfkiln/lowering>)
install(TARGETS lowering EXPORT tfkiln)
install(FILES LICENSE DESTINATION share/doc/tfkiln)

install(EXPORT tfkiln NAMESPACE tfkiln:: FILE tfkiln-config.cmake DESTINATION lib/cmake/tfkiln)
write_basic_package_version_file(tfkiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tfkiln-config-version.cmake DESTINATION lib/cmake/tfkiln)

# `--component tests`: those of the C++ test programs that have been built, stripped.
get_property(test_programs GLOBAL PROPERTY TFKILN_TESTS)
foreach(program IN LISTS test_programs)
  string(CONFIGURE [=[
    set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    if(EXISTS "$<TARGET_FILE:@program@>")
      file(MAKE_DIRECTORY ${prefix}/tests)
      set(copy ${prefix}/tests/@program@)
      set(adopt "@adopt_command@" ${prefix} ${copy})
      execute_process(COMMAND "@CMAKE_STRIP@" -o ${copy} "$<TARGET_FILE:@program@>" COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND ${adopt} COMMAND_ERROR_IS_FATAL ANY)
    endif()]=] code @ONLY)
  install(CODE "${code}" COMPONENT tests EXCLUDE_FROM_ALL)
endforeach()

# The product and the test programs, stripped, to be taken to another machine.
set(bundle ${PROJECT_BINARY_DIR}/bundle)
set(install_bundle ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${bundle} --strip)
add_custom_target(bundle
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${bundle}
  COMMAND ${install_bundle}
  COMMAND ${install_bundle} --component tests
  DEPENDS product)

# The Python package as a wheel holds it.
set(wheel ${PROJECT_BINARY_DIR}/wheel)
add_custom_target(wheel_files
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${wheel}
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${wheel}/prefix --strip
  COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/wheel_files.py ${PATCHELF} ${libraries_dir}/..
          ${wheel}/prefix ${wheel}/tfkiln
  DEPENDS product)
