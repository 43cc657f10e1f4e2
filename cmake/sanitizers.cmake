# -DTFKILN_SANITIZE=address (with UBSan) or =thread makes a build for tfkiln_fuzz or threads_test. Only the code that
# each is about is instrumented, so the compiler cache serves the rest from an ordinary build.

set(TFKILN_SANITIZE "" CACHE STRING "address, thread, or nothing")
if(TFKILN_SANITIZE STREQUAL "address")
  set(sanitizer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -O1)
  set(program tfkiln_fuzz)
  set(instrumented "/src/((base|tf|ir|lower|passes|quantize|cli)/|engine/engine_file)")
elseif(TFKILN_SANITIZE STREQUAL "thread")
  set(sanitizer -fsanitize=thread -O0)
  set(program threads_test)
  # The code that keeps what the calls of one engine share.
  string(CONCAT instrumented "/src/runtime/|/tests/threads/|/(base/(cancel|pages|tensor)|ir/(constant|memo)|"
         "lower/(tracer|variables)|cpu/(backend|planner|threads)|engine/(engine|ports))\\.cpp")
elseif(TFKILN_SANITIZE)
  message(FATAL_ERROR "TFKILN_SANITIZE is ${TFKILN_SANITIZE}; expected address or thread")
else()
  return()
endif()

# NDEBUG_SANITIZER keeps Abseil's containers as its library has them. With sanitizers, GCC warns falsely.
list(JOIN sanitizer " " flags)
string(APPEND flags " -g1 -w -DNDEBUG_SANITIZER -D_GLIBCXX_ASSERTIONS")
get_property(layers GLOBAL PROPERTY TFKILN_LAYERS)
foreach(target IN LISTS layers program)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX ${instrumented})
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS "")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY COMPILE_FLAGS ${flags})
endforeach()
target_link_options(${program} PRIVATE ${sanitizer})
