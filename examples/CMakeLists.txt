find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

# Their time is spent in the library, and optimising CLI11 for each would triple the build.
add_compile_options(-O0)

set(catch2_tests custom_function scan_kernel)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  if(name IN_LIST catch2_tests AND NOT TARGET test_support)
    continue()
  endif()
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE pullback::torch CLI11::CLI11 Threads::Threads)
  if(name IN_LIST catch2_tests)
    target_link_libraries(example_${name} PRIVATE test_support)
  endif()
endforeach()

target_link_libraries(example_fashion_mnist PRIVATE pullback::distributed)

# Its tokenizer needs Unicode's classes of characters.
find_package(ICU COMPONENTS uc i18n)
if(ICU_FOUND)
  find_package(nlohmann_json REQUIRED)
  add_executable(example_llm llm/main.cpp llm/tokenizer.cpp)
  set_target_properties(example_llm PROPERTIES OUTPUT_NAME llm)
  target_link_libraries(example_llm PRIVATE pullback::torch CLI11::CLI11 nlohmann_json::nlohmann_json ICU::i18n ICU::uc)
  set_source_files_properties(llm/tokenizer.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
