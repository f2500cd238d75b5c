pkg_check_modules(WICK_JSON_C REQUIRED IMPORTED_TARGET GLOBAL json-c>=0.15)
pkg_check_modules(WICK_UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
target_link_libraries(wick-models PRIVATE PkgConfig::WICK_JSON_C PkgConfig::WICK_UTF8PROC)

# Only the headers of these are needed here: library.c loads each for the first file that needs it.
pkg_check_modules(WICK_ON_DEMAND REQUIRED libzip>=1.6 libjpeg libpng16>=1.6.32 libwebpdemux libexif)
target_include_directories(wick-models SYSTEM PRIVATE ${WICK_ON_DEMAND_INCLUDE_DIRS})
target_link_libraries(wick-models PRIVATE ${CMAKE_DL_LIBS})

target_sources(wick-models PRIVATE archive.c forks.c json.c library.c libzip.c read_file.c)
target_sources(wick-models PRIVATE load_tensor.c npy.c npz.c safetensors.c weights.c weights_file.c weights_open.c)
target_sources(wick-models PRIVATE gguf_build.c gguf_header.c gguf_source.c gguf_tensors.c)
target_sources(wick-models PRIVATE llama2c.c llama2c_tokenizer.c)
target_sources(wick-models PRIVATE pytorch/contents.c pytorch/names.c pytorch/pickle.c pytorch/pytorch.c)
target_sources(wick-models PRIVATE pytorch/records.c pytorch/tensors.c pytorch/zip_directory.c)
target_sources(wick-models PRIVATE checkpoint.c draft.c npz_write.c safetensors_write.c save.c)
target_sources(wick-models PRIVATE image/jpeg.c image/load.c image/orientation.c image/png.c image/webp.c)
target_sources(wick-models PRIVATE image/prepare.c image/processor.c image/resize.c)

# The resize's weights and the normalized values are exact only if each operation rounds by itself.
set_source_files_properties(image/prepare.c image/resize.c TARGET_DIRECTORY wick-models
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
