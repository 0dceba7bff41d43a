# Every target first installs what it lacks. MPICC chooses the library: make test MPICC=mpicc.mpich
#
#   make demo [FILE=...] [PATTERN=...] [RANKS=...]   a parallel search, checked against grep
#   make test             the tests, as real MPI jobs
#   make test-hosts       the MPI tests across network namespaces; needs root
#   make test-libraries   both on Open MPI 4.1 and 5.0 and MPICH 4.0 and 5.0; needs micromamba too
#   make lint             format, clippy and documentation
#   make bench            the benchmarks, beside the library's own shared pointer

.PHONY: demo test test-hosts test-libraries lint bench setup

# MPI jobs that share the cores crawl, and two installers cannot run at once.
.NOTPARALLEL:

# Cargo rebuilds nothing when MPICC changes, so each library builds in a folder of its own.
ifdef MPICC
export MPICC
override CARGO_TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)/$(subst /,_,$(MPICC))
export CARGO_TARGET_DIR
endif

# These are the user's text, in which make must not expand a `$`.
ifneq ($(origin FILE),undefined)
override FILE := $(value FILE)
export FILE
endif
ifneq ($(origin PATTERN),undefined)
override PATTERN := $(value PATTERN)
export PATTERN
endif

demo: setup
	@scripts/demo

test:
	@scripts/setup tests
	cargo test $(TEST_FLAGS)

test-hosts:
	@scripts/setup hosts
	TESTKIT_HOSTS=1 cargo test -p sharedfp --test hosts --test mpi

test-libraries:
	@scripts/test-libraries

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --test hosts --test h5fuse -- -D warnings
	cargo check --package sharedfp
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps

bench: setup
	benches/run

setup:
	@scripts/setup
