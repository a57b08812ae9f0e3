find_package(TBB REQUIRED)
target_link_libraries(engine_test PRIVATE TBB::tbb)

find_program(PULLBACK_TASKSET taskset)
if(PULLBACK_TASKSET)
  # The first core that this process may use, which in a container need not be core 0.
  add_test(NAME engine_workers_on_one_core
           COMMAND sh -c "exec taskset -c $(taskset -cp $$ | sed 's/.*: //; s/[-,].*//') \"$0\" '[overlap]'"
                   $<TARGET_FILE:engine_test>)
  set_tests_properties(engine_workers_on_one_core PROPERTIES LABELS engine)
endif()
