# Run by `cmake --install --component dependencies`. Copies into the prefix's lib/ each library of
# `libraries_dir` that something installed there needs. glibc and NVIDIA's libraries are not among them.

function(patch)
  execute_process(COMMAND ${patchelf} ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(patch_output "${output}" PARENT_SCOPE)
endfunction()

# A process loads one library of each name, and Python's may already hold an older C++ runtime than oneDNN
# needs. So this copy goes by a name of its own.
set(shared_name libstdc++.so.6)
set(private_name libtfkiln-stdc++.so.6)

set(prefix $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
file(GLOB pending ${prefix}/bin/tfkiln ${prefix}/lib/libtfkiln.so.* ${prefix}/${package_dir}/*.so
     ${prefix}/tests/*_test)
while(pending)
  list(POP_FRONT pending binary)
  patch(--print-needed ${binary})
  string(REGEX MATCHALL "[^\n]+" needed "${patch_output}")
  foreach(name IN LISTS needed)
    string(REPLACE ${shared_name} ${private_name} copy_name ${name})
    set(copy ${prefix}/lib/${copy_name})
    if(EXISTS ${libraries_dir}/${name} AND NOT EXISTS ${copy})
      file(COPY_FILE ${libraries_dir}/${name} ${copy})
      if(CMAKE_INSTALL_DO_STRIP)
        execute_process(COMMAND ${CMAKE_STRIP} --strip-unneeded ${copy} COMMAND_ERROR_IS_FATAL ANY)
      endif()
      patch(--set-soname ${copy_name} ${copy})
      patch(--force-rpath --set-rpath $ORIGIN ${copy})
      list(APPEND pending ${copy})
    endif()
  endforeach()
  if(shared_name IN_LIST needed)
    patch(--replace-needed ${shared_name} ${private_name} ${binary})
  endif()
endwhile()
