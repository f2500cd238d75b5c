wick_test(source wick-models test_source.c mock_hub.c scratch.c)
wick_test(download wick-models test_download.c mock_hub.c scratch.c)
wick_test(escapes wick-models test_escapes.c mock_hub.c scratch.c)
