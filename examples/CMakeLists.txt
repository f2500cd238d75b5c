add_executable(example_tensors tensors.c)
target_link_libraries(example_tensors PRIVATE wick)

if(WICK_MODELS)
    add_executable(example_generate generate.c)
    target_link_libraries(example_generate PRIVATE wick-models)
endif()
