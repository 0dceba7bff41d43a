# Every target but `install` first installs what it lacks, or with NO_INSTALL=1 only names that.
# MPICC chooses the library: make test MPICC=mpicc.mpich
#
#   make demo [FILE=...] [PATTERN=...] [RANKS=...]   a parallel search, checked against grep
#   make install [PREFIX=/usr/local] [DESTDIR=...] [MODULEDIR=...]   the drop-in, and the sharedfp command
#   make test             the tests, as real MPI jobs
#   make test-hosts [CONTRACT=...] [SUITES=contract]   the MPI tests across network namespaces; needs root
#   make test-cluster [FILE_SYSTEMS=...] [CONTRACT=...]   the contract and the examples on GlusterFS
#                         and on a caching mount; needs root and FUSE
#   make test-nfs [FILE_SYSTEMS=...] [CONTRACT=...] [SUITES='contract check drop-in']   on NFS 4.2 and 3,
#                         in an emulator; needs root and Debian
#   make test-rdma [CONTRACT=...]   the pointer and the locks over Soft-RoCE, in that emulator
#   make test-slurm       the guide's job script, a time limit and a crash under Slurm, in that emulator
#   make test-applications   HDF5, PnetCDF and h5py under the drop-in; needs one of Debian's MPIs
#   make test-libraries   test and test-hosts on Open MPI and MPICH 4 and 5, and HDF5's h5fuse; needs micromamba too
#   make test-package     installs from the packaged crates and from git, and runs jobs; needs both of Debian's MPIs
#   make mutants          cargo-mutants on the protocols and policies; takes hours
#   make test-valgrind    the MPI tests under valgrind's memcheck, on Open MPI
#   make soak [RECORDS=100000000] [RANKS=8] [SEED=1]   mixed calls, with every record checked
#   make fuzz [FUZZ_SECONDS=60]                        the parsers and the type maps
#   make lint             format, clippy, documentation and the snapshots of the API
#   make bench            the benchmarks, beside the library's own shared pointer
#
# CONTRACT='shared:: locks::' keeps only the contract and fault tests with one of these in their names.

.PHONY: demo install test test-hosts test-libraries test-package mutants lint bench setup
.PHONY: test-applications test-cluster test-nfs test-rdma test-slurm test-valgrind soak fuzz

# MPI jobs that share the cores crawl, and two installers cannot run at once.
.NOTPARALLEL:

# These are the user's text, in which make must not expand a `$`.
define keep_as_text
ifneq ($$(origin $1),undefined)
override $1 := $$(value $1)
export $1
endif
endef
$(foreach name,FILE PATTERN PREFIX DESTDIR MODULEDIR MPICC,$(eval $(call keep_as_text,$(name))))

# Cargo rebuilds nothing when MPICC changes, so each library builds in a folder of its own.
ifdef MPICC
override CARGO_TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)/$(subst /,_,$(MPICC))
export CARGO_TARGET_DIR
endif

demo: setup
	@scripts/demo

install:
	@scripts/install

# A job sleeps for much of its start, so two more tests than cores keep those busy.
test: export RUST_TEST_THREADS ?= $(shell expr "$$(nproc)" + 2)
test:
	@scripts/setup tests
	cargo test $(TEST_FLAGS)

# No target names packages, so all share one build. A job of 128 ranks would starve any test beside it.
test-hosts: across = TESTKIT_HOSTS=1 cargo test --no-fail-fast
test-hosts: SUITES ?= contract script drop-in
test-hosts:
	@scripts/setup hosts
	$(if $(filter-out contract script drop-in,$(SUITES)),$(error SUITES takes contract, script and drop-in))
	$(if $(filter contract,$(SUITES)),$(across) --test mpi --test faults -- $(CONTRACT))
	$(if $(filter script,$(SUITES)),$(across) --test hosts -- --test-threads=1)
	$(if $(filter drop-in,$(SUITES)),$(across) --test drop_in any_hosts)

test-cluster:
	@scripts/setup cluster
	@scripts/setup applications
	scripts/test-cluster $(FILE_SYSTEMS)

# All takes some ten times as long in the emulator.
test-nfs: export SUITES ?= contract check variants
test-nfs: export TESTKIT_TIME_LIMIT ?= 900
test-nfs: export CLUSTER_TIME_LIMIT ?= 21600
test-nfs:
	@scripts/setup nfs
	scripts/test-cluster $(or $(FILE_SYSTEMS),nfs4 nfs3 nfs3-nolock)

test-rdma: export TESTKIT_SIZE ?= smallest
test-rdma: export TESTKIT_TIME_LIMIT ?= 900
test-rdma:
	@scripts/setup rdma
	scripts/test-rdma $(CONTRACT)

test-slurm:
	@scripts/setup slurm
	scripts/test-slurm

test-applications:
	@scripts/setup applications
	cargo test --test applications

test-libraries:
	@scripts/test-libraries

test-package:
	@MPICC=mpicc.openmpi scripts/setup package
	@MPICC=mpicc.mpich scripts/setup package
	scripts/test-package

mutants: setup
	@scripts/mutants

test-valgrind: setup
	tests/valgrind/run $(TEST_FLAGS)

# The soak ends itself if a round hangs, so the job's own limit is a year.
soak: setup
	SOAK_RECORDS="$${RECORDS:-100000000}" SOAK_RANKS="$${RANKS:-8}" SOAK_SEED="$${SEED:-1}" \
	  TESTKIT_TIME_LIMIT=31536000 cargo test --release --test soak -- --nocapture

fuzz: setup
	tests/fuzz/run

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --test hosts --test cluster --test h5fuse \
	  --test other_library --test applications --test slurm -- -D warnings
	cargo check --package sharedfp
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	scripts/api

bench: setup
	benches/run

setup:
	@scripts/setup
