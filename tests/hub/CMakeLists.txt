wick_test(source wick-models test_source.c mock_hub.c scratch.c)
wick_test(download wick-models test_download.c mock_hub.c scratch.c)

wick_test(progress_bar wick-models test_progress_bar.c mock_hub.c scratch.c)
target_compile_definitions(test_progress_bar PRIVATE WICK_COMMAND="$<TARGET_FILE:wick-command>")
add_dependencies(test_progress_bar wick-command)
