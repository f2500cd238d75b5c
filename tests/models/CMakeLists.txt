set(tiny_model tiny_model.c ../hub/scratch.c)

wick_test(model wick-models test_model.c ${tiny_model})
wick_test(damaged_files wick-models test_damaged_files.c ${tiny_model})
wick_test(first_cause wick-models test_first_cause.c ${tiny_model})
wick_test(state wick-models test_state.c reference_llama.c ${tiny_model})
wick_test(encoder wick-models test_encoder.c ${tiny_model})
wick_test(sampler wick-models test_sampler.c ../hub/scratch.c)
wick_test(generate wick-models test_generate.c reference_llama.c ${tiny_model})
wick_test(running_ahead wick-models test_running_ahead.c ${tiny_model})
wick_sampled_test(running_ahead 1)
wick_test(vision wick-models test_vision.c reference_llama.c ${tiny_model})

set(trial ${PROJECT_SOURCE_DIR}/cli/selftest/trial.c)
wick_test(selftest wick test_selftest.c ${trial})
target_include_directories(test_selftest PRIVATE ${PROJECT_SOURCE_DIR}/cli)

add_library(true-trial OBJECT ${trial})
target_link_libraries(true-trial PRIVATE wick)
target_compile_definitions(true-trial PRIVATE add_result=true_add_result add_fault=true_add_fault)
add_executable(wick-spoiled spoiled_trial.c)
target_include_directories(wick-spoiled PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(wick-spoiled PRIVATE wick-command-parts true-trial)

wick_test(command wick-models test_command.c run_command.c ../hub/mock_hub.c ${tiny_model})
target_compile_definitions(test_command PRIVATE WICK_COMMAND="$<TARGET_FILE:wick-command>"
                                                WICK_SPOILED="$<TARGET_FILE:wick-spoiled>")
add_dependencies(test_command wick-command wick-spoiled)

wick_test(trainable wick-models test_trainable.c reference_llama.c ${tiny_model})
wick_test(finetune wick-models test_finetune.c run_command.c ${tiny_model})
target_compile_definitions(test_finetune PRIVATE WICK_COMMAND="$<TARGET_FILE:wick-command>"
                                                 LAUNCH="${PROJECT_SOURCE_DIR}/tests/distributed/launch.sh")
add_dependencies(test_finetune wick-command)
set_tests_properties(command finetune PROPERTIES COST 50) # long under sanitizers, so not to be left for the end

set(selftest $<TARGET_FILE:wick-command> selftest --device metal-sim)
set(WICK_SANITIZED_SAMPLE 5 CACHE STRING "Under sanitizers, the self-test runs one check in so many")
if(WICK_SANITIZE)
    list(APPEND selftest --sample ${WICK_SANITIZED_SAMPLE})
endif()
wick_simulated_test(selftest.apple7 COMMAND ${selftest} SETTINGS WICK_SIM_FAMILY=apple7)
if(TEST selftest.apple7)
    set_tests_properties(selftest.apple7 PROPERTIES COST 100 TIMEOUT 900)
endif()

# The long one starts first, and these find most of their kernels in the cache.
if(TEST selftest.apple7 AND NOT WICK_SANITIZE)
    wick_simulated_test(selftest.mac2 COMMAND ${selftest} SETTINGS WICK_SIM_FAMILY=mac2)
    wick_simulated_test(selftest.few_threads COMMAND ${selftest} SETTINGS WICK_SIM_THREAD_LIMIT=256)
    set_tests_properties(selftest.mac2 selftest.few_threads PROPERTIES DEPENDS selftest.apple7)
endif()
