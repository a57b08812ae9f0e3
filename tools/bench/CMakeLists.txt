# Built on request, as bench_<name>: see docs/performance.md.
foreach(name workloads scale ranks)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE pullback::torch)
endforeach()
target_link_libraries(bench_ranks PRIVATE pullback::distributed)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(bench_shapes EXCLUDE_FROM_ALL shapes.cpp)
  set_target_properties(bench_shapes PROPERTIES OUTPUT_NAME shapes)
  target_link_libraries(bench_shapes PRIVATE pullback::torch benchmark::benchmark)
endif()
