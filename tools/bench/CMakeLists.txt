# Built on request, as bench_<name>: see docs/performance.md.
foreach(name workloads wide_workloads scale ranks transforms fourier)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE pullback::torch)
endforeach()
target_link_libraries(bench_ranks PRIVATE pullback::distributed)

find_package(CLI11 QUIET)
if(CLI11_FOUND)
  add_executable(bench_models EXCLUDE_FROM_ALL models.cpp)
  set_target_properties(bench_models PROPERTIES OUTPUT_NAME models)
  target_link_libraries(bench_models PRIVATE pullback::torch CLI11::CLI11)
  target_compile_options(bench_models PRIVATE -O0)  # Its time is the library's, and CLI11 is slow to optimise.
endif()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  foreach(name shapes layers)
    add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cpp)
    set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
    target_link_libraries(bench_${name} PRIVATE pullback::torch benchmark::benchmark)
  endforeach()
endif()
