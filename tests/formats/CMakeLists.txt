# The JSON layer is not exported, so its test compiles it in.
wick_test(json "wick;PkgConfig::WICK_JSON_C;PkgConfig::WICK_UTF8PROC" test_json.c ../../src/formats/json.c
          ../../src/formats/read_file.c)
wick_test(safetensors wick-models test_safetensors.c ../hub/scratch.c)
wick_test(numpy wick-models test_numpy.c ../hub/scratch.c)
wick_test(save wick-models test_save.c ../hub/scratch.c)
foreach(name image pytorch)
    wick_test(${name} wick-models test_${name}.c ../hub/scratch.c)
    target_compile_definitions(test_${name} PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures/")
endforeach()
