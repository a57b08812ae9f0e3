# Built on request, as bench_<name>: see docs/performance.md.
foreach(name workloads scale)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE pullback::torch)
endforeach()
