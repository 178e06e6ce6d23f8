# `make test` and `make demo` install what they need. docs/development.md has the details.

CLUSTER := tests/lab/cluster
TEST_BINARY := cargo test --locked --offline --test cluster --
CLUSTER_TESTS := $(TEST_BINARY) --test-threads 8 --skip install::
BOTH_GATES := InPlacePodVerticalScaling=true,PodLevelResources=true
VERSION_TESTS := test-1.31 test-1.32 test-1.33 test-gate-off
SLOW_MODULES := gates:: persist:: prometheus:: usage::
COMMAND_MODULES := cli:: usage_events::
SHELL_SCRIPTS := .ci/run $(shell grep -rlE '^#(!/usr/bin/env bash| shellcheck shell)' certs image manifests tests)
TARGET := $(or $(CARGO_TARGET_DIR),target)
PODFIT := $(TARGET)/debug/podfit
IMAGE ?= localhost/podfit

.PHONY: build image demo test test-unit test-lab test-cluster test-pressure test-versions test-install simulate
.PHONY: bench prerequisites lint generate check-generated

build:
	cargo build --locked

image:
	image/build $(IMAGE) release target/podfit-image.tar

prerequisites:
	tests/lab/prerequisites

demo: prerequisites build
	$(CLUSTER) with tests/demo/run

# Cluster tests mostly wait, so once all is built they run side by side on clusters of their own, the longest first.
# The safety tests race a container's death, and so get a kubelet that is not short of CPU.
test: prerequisites test-unit test-lab installables
	tests/lab/prometheus
	$(MAKE) --jobs 3 --output-sync test-shard-slow test-shard-rest test-shard-commands
	$(MAKE) test-shard-safety
	$(MAKE) --jobs 5 --output-sync test-inside test-agent $(VERSION_TESTS) test-outside test-pressure test-monitoring

test-unit:
	cargo test --locked

simulate:
	PODFIT_SIMULATION=0..10000 cargo test --locked --lib simulation

# Narrow it with ROWS=reviews,create and WORKLOADS=1000. No controller may act on the objects that it stores.
bench:
	cargo build --locked --release --example scale
	ulimit -Sn 4096 && PODFIT=$$(image/binary release) && export PODFIT && \
		NODE=0 CONTROLLERS=serviceaccount,root-ca-cert-publisher $(CLUSTER) with $(TARGET)/release/examples/scale

test-lab:
	tests/lab/selftest

# The cluster has no way out to the network, so everything is built first. Narrow it with T=name.
test-cluster:
	tests/lab/prometheus
	cargo test --locked --test cluster --no-run
	$(CLUSTER) with $(CLUSTER_TESTS) $(T)

.PHONY: test-shard-safety test-shard-slow test-shard-commands test-shard-rest

test-shard-safety:
	$(CLUSTER) with $(CLUSTER_TESTS) safety::

test-shard-slow:
	$(CLUSTER) with $(CLUSTER_TESTS) $(SLOW_MODULES)

test-shard-commands:
	$(CLUSTER) with $(CLUSTER_TESTS) $(COMMAND_MODULES)

test-shard-rest:
	$(CLUSTER) with $(CLUSTER_TESTS) $(addprefix --skip ,safety:: $(SLOW_MODULES) $(COMMAND_MODULES))

test-pressure:
	cargo test --locked --test cluster --no-run
	$(CLUSTER) with $(TEST_BINARY) --ignored safety::pressure::

# These mostly wait on the kubelet, so they run side by side.
test-versions:
	cargo test --locked --test cluster --no-run
	$(MAKE) --jobs 4 --output-sync $(VERSION_TESTS)

.PHONY: $(VERSION_TESTS)

test-1.31:
	KUBE_VERSION=1.31.4 FEATURE_GATES=InPlacePodVerticalScaling=true $(CLUSTER) with $(CLUSTER_TESTS) versions::

test-1.32:
	KUBE_VERSION=1.32.3 FEATURE_GATES=$(BOTH_GATES) $(CLUSTER) with $(CLUSTER_TESTS) versions::

test-1.33:
	KUBE_VERSION=1.33.4 $(CLUSTER) with $(CLUSTER_TESTS) versions::

test-gate-off:
	KUBE_VERSION=1.31.4 PODFIT_LAB_RESIZE=0 $(CLUSTER) with $(CLUSTER_TESTS) versions::
	KUBE_VERSION=1.32.3 PODFIT_LAB_RESIZE=0 $(CLUSTER) with $(CLUSTER_TESTS) versions::

.PHONY: installables test-inside test-outside test-monitoring

test-install: installables
	$(MAKE) test-inside test-agent test-outside test-monitoring

# The image has the dev profile here, which shares its dependencies with the tests.
installables:
	tests/package/install
	tests/package/image
	cargo test --locked --test cluster --no-run

test-inside:
	HELM=$$(tests/lab/helm) && export HELM && $(CLUSTER) with $(TEST_BINARY) --test-threads 1 --nocapture install::inside::$(T)

test-outside:
	$(CLUSTER) with $(TEST_BINARY) --test-threads 1 install::outside::$(T)

.PHONY: test-agent test-cgroup2 bench-rescue

# It needs `make installables` first.
test-agent:
	$(CLUSTER) with $(TEST_BINARY) --ignored install::inside::agent::the_agent

test-cgroup2:
	tests/cgroup2/run

# The tests' image is replaced by a release build.
bench-rescue:
	tests/package/image release
	cargo test --locked --test cluster --no-run
	$(CLUSTER) with $(TEST_BINARY) --ignored --nocapture --test-threads 1 install::inside::agent::bench::$(T)

test-monitoring:
	tests/monitoring/run

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets --test cluster -- -D warnings
	cargo check --locked
	shellcheck --external-sources $(SHELL_SCRIPTS)

generate: build
	manifests/generate $(PODFIT)

check-generated: build
	manifests/generate $(PODFIT) --check
