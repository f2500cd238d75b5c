# The front door. CMake does the building; each target first installs the packages that it lacks, and says so.
#
#   make            build/wick
#   make run        stream text from the default model; ARGS replaces the command line
#   make test       the C tests, which need no network and no GPU
#   make parity     test the Python package and the manual, and compare with the peers; ARGS goes to pytest
#   make package    install the Python package from a wheel, an sdist and a git URL, and use it
#   make generate   rewrite the Python stubs, docs/ops.md, the C reference's list and the chart; add to the API's record
#   make dialect    check the kernels that `make test` used against Metal's rules, and compile them with NVRTC
#   make macos      on Debian, cross-compile and link for arm64 and x86_64 Macs
#   make neon       on x86 Debian, test the NEON kernels under emulation
#   make bench      measure beside those peers; ARGS goes to bench/run.py
#   make quality    quantize a real model with Wick and with llama.cpp, and compare perplexities; ARGS has --help
#   make lint       clang-format, clang-tidy, ruff, mypy, shellcheck, actionlint and the direction of includes
#   make sanitize   the C tests under ASan and UBSan
#   make races      eight threads that share a model and a device, under ThreadSanitizer
#   make fuzz       on Linux, fuzz the parsers and the API with libFuzzer; ARGS has --help
#   make install    libraries, headers, the command and its completions, under PREFIX (and DESTDIR)
#   make deb        the same as a Debian package, in build/
#   make install-check   test the API against its record, the completions, the .deb and FetchContent; ARGS goes to pytest
#   make clean      remove the build folders
#
# CMAKE_FLAGS goes to CMake and CTEST_FLAGS to ctest. INSTALL_MISSING=no names missing packages instead of installing them.

BUILD ?= build
VENV ?= .venv
PREFIX ?= /usr/local
SANITIZED_ISAS ?= avx2;neon
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

# Homebrew may be missing from PATH, or be installed during this run. It keeps LLVM's tools apart.
ifeq ($(shell uname -s),Darwin)
export PATH := $(PATH):/opt/homebrew/bin:/usr/local/bin:/opt/homebrew/opt/llvm/bin:/usr/local/opt/llvm/bin
endif
export INSTALL_MISSING
export CMAKE_GENERATOR ?= Ninja
export WICK_BUILD := $(BUILD)

.PHONY: all configure everything simulator mpi python run test parity package generate dialect macos neon bench quality lint sanitize install clean
.PHONY: races fuzz installed-parts deb install-check
.NOTPARALLEL:

all: configure
	@cmake --build "$(BUILD)" --parallel $(JOBS) --target wick-command

configure:
	@scripts/install-packages.sh build
	@cmake -S . -B "$(BUILD)" --log-level=WARNING $(CMAKE_FLAGS) >/dev/null

everything: configure
	@cmake --build "$(BUILD)" --parallel $(JOBS)

simulator:
	@scripts/install-packages.sh simulator

mpi:
	@scripts/install-packages.sh mpi

python:
	@scripts/install-packages.sh python
	@scripts/make-venv.sh "$(VENV)"

run: all
	@"$(BUILD)/wick" $(or $(ARGS),generate --prompt "Once upon a time")

test: simulator mpi everything
	@cd "$(BUILD)" && ctest --parallel $(JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)

parity: simulator mpi python everything
	"$(VENV)/bin/python" -m pytest $(ARGS)

package: python
	@scripts/install-packages.sh build
	@scripts/install-packages.sh package
	@tests/package/check.sh "$(VENV)/bin/python"

generate: simulator python configure
	@cmake --build "$(BUILD)" --parallel $(JOBS) --target wick-python
	@PYTHONPATH="$(BUILD)/python" "$(VENV)/bin/python" -P python/generate.py
	@"$(VENV)/bin/python" tests/install/api.py "$(BUILD)"
	@"$(VENV)/bin/python" scripts/c_reference.py
	@"$(VENV)/bin/python" scripts/speed_chart.py

dialect: everything python
	@scripts/install-packages.sh dialect
	"$(VENV)/bin/python" -m pytest tests/dialect $(ARGS)

macos: python
	@scripts/install-packages.sh build
	@scripts/cross-macos.sh "$(BUILD)-macos" "$(VENV)" $(JOBS)

neon:
	@scripts/install-packages.sh build
	@scripts/install-packages.sh neon
	@scripts/test-neon.sh "$(BUILD)-neon" $(JOBS)

bench: python everything
	PYTHONPATH="$(BUILD)/python" "$(VENV)/bin/python" bench/run.py $(ARGS)

quality: python all
	"$(VENV)/bin/python" bench/gguf_quality.py $(ARGS)

lint: python configure
	@scripts/install-packages.sh lint
	@scripts/install-actionlint.sh "$(VENV)"
	@scripts/lint.sh "$(BUILD)" "$(VENV)" $(JOBS)

sanitize:
	@$(MAKE) --no-print-directory test BUILD="$(BUILD)-asan" \
		CMAKE_FLAGS="$(CMAKE_FLAGS) -DWICK_SANITIZE=address,undefined -DCMAKE_C_FLAGS_RELEASE='-O1 -g1' \
		-DWICK_CPU_ISAS='$(SANITIZED_ISAS)' -DWICK_TEST_CACHE='$(abspath $(BUILD))/tests/cache'"

races: simulator
	@scripts/install-packages.sh build
	@WICK_CACHE="$${WICK_CACHE:-$(abspath $(BUILD))/tests/cache}" scripts/test-races.sh "$(BUILD)-tsan" $(JOBS) $(CMAKE_FLAGS)

# The seeds come from the writers in tests/parity, which load the ordinary build.
fuzz: python configure
	@scripts/install-packages.sh fuzz
	@cmake --build "$(BUILD)" --parallel $(JOBS) --target wick-python
	@CC=clang cmake -S . -B "$(BUILD)-fuzz" --log-level=WARNING -DWICK_FUZZ=ON -DWICK_CUDA=OFF \
		-DWICK_PYTHON=OFF -DWICK_SANITIZE=address,undefined -DCMAKE_C_FLAGS_RELEASE='-O1 -g1' \
		-DWICK_CPU_ISAS='$(SANITIZED_ISAS)' >/dev/null
	@cmake --build "$(BUILD)-fuzz" --parallel $(JOBS) --target wick-fuzz
	PYTHONPATH="tests/parity:$(BUILD)/python" "$(VENV)/bin/python" tests/fuzz/run.py --build "$(BUILD)-fuzz" $(ARGS)

installed-parts: configure
	@cmake --build "$(BUILD)" --parallel $(JOBS) --target wick-installed-parts

# Under sudo, the checkout's owner does the building, and can go on building afterwards. Linux finds a library under
# /usr/local only through the loader's cache.
install: OWNER = $(and $(SUDO_USER),$(shell find . -maxdepth 0 -user '$(SUDO_USER)'),$(SUDO_USER))
install:
	@$(if $(OWNER),sudo -u '$(OWNER)' env MAKEFLAGS="$$MAKEFLAGS") $(MAKE) --no-print-directory installed-parts
	@cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"
	@if [ "$$(uname -s) $$(id -u) $(DESTDIR)" = "Linux 0 " ]; then PATH="$$PATH:/sbin" ldconfig || true; fi

deb: installed-parts
	@scripts/install-packages.sh deb
	@cd "$(BUILD)" && cpack

install-check: simulator python installed-parts
	@scripts/install-packages.sh install-check
	@cmake --build "$(BUILD)" --parallel $(JOBS) --target test_write_model
	"$(VENV)/bin/python" -m pytest tests/install $(ARGS)

clean:
	rm -rf "$(BUILD)" "$(BUILD)-asan" "$(BUILD)-fuzz" "$(BUILD)-lint" "$(BUILD)-macos" "$(BUILD)-neon" "$(BUILD)-tsan"
