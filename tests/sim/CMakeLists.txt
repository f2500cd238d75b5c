if(NOT TARGET wick-metal-sim)
    return()
endif()

add_library(wick-sim-client STATIC client.c)
target_link_libraries(wick-sim-client PUBLIC wick-metal-sim PkgConfig::CMOCKA ${CMAKE_DL_LIBS} PRIVATE wick-sim-kernels)

foreach(name runtime resources queues libraries dispatches)
    wick_test(sim_${name} wick-sim-client test_${name}.c)
    set_tests_properties(sim_${name} PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT WICK_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()
